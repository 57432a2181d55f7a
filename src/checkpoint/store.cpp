#include "checkpoint/store.hpp"

namespace oarlock::checkpoint {

void CatalogStore::check(const std::string& checkpoint, std::span<const FileEntry> files,
                         bool /*thorough*/) {
  for (const auto& file : files) {
    if (!file.name.ends_with('/')) check_size(file, size(checkpoint + "/" + file.name));
  }
}

void CatalogStore::publish(const Publication& publication) {
  const auto& [staging, name, manifest, sources] = publication;
  for (const auto& file : file_names(manifest.files)) {
    const auto source = sources.find(file);
    move(fmt::format("{}/{}", staging, source != sources.end() ? source->second : file),
         fmt::format("{}/{}", name, file));
  }
  remove(staging);
  write_text(name + "/" + manifest_name, format_manifest(manifest));
}

bool CatalogStore::withdraw(const std::string& checkpoint) {
  remove(checkpoint + "/" + manifest_name);
  remove(checkpoint);
  return true;
}

void CatalogStore::write_text(const std::string& name, std::string_view text) {
  write(name, [&](const Sink& sink) { sink(text); });
}

void CatalogStore::probe() {
  list("");
  const std::string name = ".oarlock-probe-" + os::random_hex(16);
  write_text(name, "");
  remove(name);
}

std::string staging_name(const SaveId& save) {
  return fmt::format("{}{}-{}-{}-{}-{}", pending_prefix, save.attempt, name_of(save.form),
                     save.owner, save.sequence, save.controller);
}

bool is_staging_name(const std::string& name, int attempt) {
  return name.starts_with(fmt::format("{}{}-", pending_prefix, attempt)) &&
         name.find_first_of(std::string_view("/\0", 2)) == name.npos;
}

WrittenPart write_part(Store& store, const SaveId& save, int task, std::string_view image,
                       const std::stop_token& stop) {
  const std::string name = tensor_file_name(save.form, task);
  WrittenPart part;
  store.write(staging_name(save) + "/" + name, [&](const Sink& sink) {
    part = write_tensor_file(image, name, [&](std::string_view run) {
      if (stop.stop_requested()) throw CheckpointError("the job ended first");
      sink(run);
    });
  });
  return part;
}

void check_size(const FileEntry& file, std::optional<uint64_t> found) {
  if (!found) throw Damage(file.name + " is missing");
  if (found == file.size) return;
  throw Damage(fmt::format("{} {}: it has {} bytes, not {}", file.name,
                           found < file.size ? "is truncated" : "has grown", *found, file.size));
}

std::vector<std::string> file_names(std::span<const FileEntry> files) {
  std::vector<std::string> names;
  for (const auto& file : files) {
    if (!file.name.ends_with('/')) names.push_back(file.name);
  }
  return names;
}

void download_files(Store& store, const std::string& from, std::span<const FileEntry> files,
                    const fs::path& to) {
  for (const auto& file : files) fs::create_directories((to / file.name).parent_path());
  const auto names = file_names(files);
  if (!names.empty()) store.download(from, names, to);
}

}  // namespace oarlock::checkpoint

#include "checkpoint/staging.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <future>

#include "checkpoint/catalog.hpp"
#include "checkpoint/checksum.hpp"
#include "os/flush.hpp"
#include "os/memory.hpp"
#include "wire/json.hpp"

namespace oarlock::checkpoint {
namespace {

constexpr std::string_view staging_prefix = ".pending-";
constexpr size_t most_files_in_a_part = 100'000;

void remove_quietly(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

void sync_folders(const fs::path& root) {
  std::vector<fs::path> folders;
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    if (entry.is_directory()) folders.push_back(entry.path());
  }
  os::sync_all(folders);
}

/// Moves the parts into one folder. The lowest rank keeps a contested name, and no file is lost.
std::vector<FileEntry> merge_parts(const fs::path& staging,
                                   const std::map<int, std::vector<FileEntry>>& parts,
                                   std::vector<std::string>& clashes) {
  std::map<std::string, FileEntry> merged{{"files/", {"files/"}}};
  fs::create_directories(staging / "files");
  for (const auto& [task, files] : parts) {
    // Nothing can clash with the first part that has files, so it moves in one step.
    const bool moves_whole = merged.size() == 1 && !files.empty();
    if (moves_whole) fs::rename(staging / part_folder(task), staging / "files");
    for (FileEntry file : files) {
      const fs::path source = staging / file.name;
      const std::string name = file.name.substr(part_folder(task).size());
      file.name = "files/" + name;
      if (const auto taken = merged.find(file.name); taken != merged.end()) {
        if (taken->second.xxh3 == file.xxh3) continue;
        clashes.push_back(name);
        file.name = fmt::format("clashes/rank-{}/{}", task, name);
      }
      merged.emplace(file.name, file);
      if (moves_whole) continue;
      fs::create_directories((staging / file.name).parent_path());
      if (!name.ends_with('/')) fs::rename(source, staging / file.name);
    }
    fs::remove_all(staging / part_folder(task));
  }
  sync_folders(staging);
  std::vector<FileEntry> files;
  files.reserve(merged.size());
  for (auto& [name, file] : merged) files.push_back(std::move(file));
  return files;
}

}  // namespace

fs::path staging_folder(const fs::path& checkpoints, const SaveId& save) {
  return checkpoints / fmt::format("{}{}-{}-{}-{}", staging_prefix, save.attempt,
                                   name_of(save.form), save.owner, save.sequence);
}

std::string part_folder(int task) { return fmt::format("part-{}/", task); }

FileEntry write_durably(const fs::path& folder, const std::string& name, std::string_view image,
                        const std::stop_token& stop) {
  constexpr size_t block = 4096;
  constexpr size_t chunk = size_t{16} << 20;
  fs::create_directories(folder);
  const os::Fd file = os::open_file(folder / name, O_WRONLY | O_CREAT | O_TRUNC);
  // Going through the page cache would take a core from the training, and a third copy's memory.
  // File systems that cannot do without it refuse the flag.
  fcntl(file.get(), F_SETFL, O_DIRECT);
  // This thread mostly waits for the disk.
  auto sum = std::async(image.size() > chunk ? std::launch::async : std::launch::deferred,
                        [image] { return checksum(image); });
  for (std::string_view rest(image.data(), (image.size() + block - 1) / block * block);
       !rest.empty();) {
    if (stop.stop_requested()) throw CheckpointError("the job ended first");
    const auto piece = rest.substr(0, chunk);
    os::write_all(file.get(), piece);
    rest.remove_prefix(piece.size());
  }
  os::resize_file(file.get(), image.size());
  os::sync(file.get(), folder / name);
  return {name, image.size(), sum.get()};
}

std::vector<FileEntry> seal_part(const fs::path& folder, const std::string& part,
                                 os::Durability durability) {
  std::vector<FileEntry> files;
  std::vector<fs::path> written;
  for (const auto& entry : fs::recursive_directory_iterator(folder / part)) {
    const std::string name = entry.path().lexically_relative(folder);
    const auto type = entry.symlink_status().type();
    if (!is_utf8(name)) throw CheckpointError(fmt::format("the name of {} is not UTF-8", name));
    if (type == fs::file_type::directory) {
      files.push_back({name + "/"});
    } else if (type == fs::file_type::regular) {
      const os::Fd file = os::open_file(entry.path(), O_RDONLY);
      written.push_back(entry.path());
      files.push_back({name, os::file_size(file.get()), checksum_of_file(file.get())});
    } else {
      throw CheckpointError(fmt::format("{} is a link or a special file; copy its contents instead",
                                        name.substr(part.size())));
    }
    if (files.size() > most_files_in_a_part) {
      throw CheckpointError("a task may write at most 100,000 files");
    }
  }
  if (durability == os::Durability::synced) os::sync_all(written);
  return files;
}

CommitResult commit(const fs::path& checkpoints, const CheckpointInfo& info,
                    const std::map<int, std::vector<FileEntry>>& parts) {
  const fs::path staging = staging_folder(checkpoints, info.save);
  CommitResult result{checkpoints / checkpoint_name(info.number)};
  Manifest manifest{info};
  for (const auto& [task, files] : parts) {
    for (const auto& file : files) {
      const bool in_place = !is_folder(info.save.form) || file.name.starts_with(part_folder(task));
      if (!in_place || !os::is_contained(file.name)) {
        throw CheckpointError("a part names a file outside its folder");
      }
      manifest.files.push_back(file);
    }
  }
  if (is_folder(info.save.form)) manifest.files = merge_parts(staging, parts, result.clashes);
  os::replace_file(staging / manifest_name, format_manifest(manifest), os::Durability::cached);
  // The folder of checkpoints may itself be new.
  os::sync_all(std::array{staging / manifest_name, staging, checkpoints.parent_path()});
  fs::rename(staging, result.path);
  os::sync(checkpoints);
  return result;
}

void remove_checkpoint(const fs::path& checkpoint) {
  const fs::path doomed = checkpoint.parent_path() / fmt::format("{}removed-{}", staging_prefix,
                                                                 checkpoint.filename().string());
  std::error_code ignored;
  fs::rename(checkpoint, doomed, ignored);
  remove_quietly(doomed);
}

void discard_save(const fs::path& checkpoints, const SaveId& save) {
  remove_quietly(staging_folder(checkpoints, save));
}

void discard_all_saves(const fs::path& checkpoints) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(checkpoints, ignored)) {
    if (entry.path().filename().string().starts_with(staging_prefix)) remove_quietly(entry.path());
  }
}

}  // namespace oarlock::checkpoint

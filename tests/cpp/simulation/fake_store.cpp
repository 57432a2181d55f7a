#include "fake_store.hpp"

#include "checkpoint/folder_form.hpp"
#include "checkpoint/format/checksum.hpp"
#include "checkpoint/format/pieces.hpp"
#include "referee.hpp"

namespace oarlock::simulation {

using namespace checkpoint;

WrittenPart FakeStore::add_part(const SaveId& save, int task, int world_size) {
  const std::string name = is_folder(save.form) ? fmt::format("{}of-{}", part_folder(task), task)
                                                : tensor_file_name(save.form, task);
  // A part's bytes are the name of its save.
  const std::string bytes = staging_name(save);
  files_[fmt::format("{}/{}", bytes, name)] = bytes;
  WrittenPart part{{{name, bytes.size(), checksum(bytes)}}};
  if (save.form == SaveForm::pieces) {
    part.index =
        format_part_index({.pieces = {{"weights", "F32", {world_size}, "weights", {task}, {1}}}});
  }
  return part;
}

void FakeStore::require_unlisted(const std::string& name) const {
  require(!files_.contains(fmt::format("{}/{}", name.substr(0, name.find('/')), manifest_name)),
          "a checkpoint was changed while it was listed");
}

void FakeStore::write(const std::string& name, const Source& source) {
  may_fail_(name);
  require_unlisted(name);
  std::string& bytes = files_[name] = "";
  source([&](std::string_view run) { bytes += run; });
  if (!name.ends_with(manifest_name)) return;
  const auto [info, listed] = parse_manifest(bytes);
  size_t parts = 0;
  for (const auto& file : file_names(listed)) {
    const auto found = files_.find(fmt::format("{}/{}", checkpoint_name(info.number), file));
    require(found != files_.end(), "a checkpoint is torn");
    if (file == index_name || file == rank_states_name) continue;
    require(found->second == staging_name(info.save), "a checkpoint mixes two saves");
    ++parts;
  }
  require(parts == part_count(info.save.form, info.world_size), "a checkpoint lacks a part");
}

void FakeStore::upload(const fs::path& /*from*/, std::span<const std::string> /*names*/,
                       const std::string& /*to*/) {
  require(false, "the controller sent a checkpoint's bytes");
}

void FakeStore::download(const std::string& /*from*/, std::span<const std::string> /*names*/,
                         const fs::path& /*to*/) {
  require(false, "the controller fetched a checkpoint's bytes");
}

std::vector<std::string> FakeStore::list(const std::string& folder) {
  may_fail_(folder);
  const std::string prefix = folder.empty() ? "" : folder + "/";
  std::set<std::string> names;
  for (const auto& [name, bytes] : files_) {
    if (!name.starts_with(prefix)) continue;
    names.insert(name.substr(prefix.size(), name.find('/', prefix.size()) - prefix.size()));
  }
  return {names.begin(), names.end()};
}

std::optional<std::string> FakeStore::read(const std::string& name) {
  may_fail_(name);
  return files_.contains(name) ? std::optional(files_.at(name)) : std::nullopt;
}

std::optional<uint64_t> FakeStore::size(const std::string& name) {
  const auto bytes = read(name);
  return bytes ? std::optional(bytes->size()) : std::nullopt;
}

void FakeStore::move(const std::string& from, const std::string& to) {
  may_fail_(to);
  require_unlisted(from);
  require_unlisted(to);
  if (const auto file = files_.extract(from)) files_[to] = file.mapped();
  require(files_.contains(to), "a file that does not exist was moved");
}

void FakeStore::remove(const std::string& name) {
  may_fail_(name);
  if (!name.ends_with(manifest_name)) require_unlisted(name);
  std::erase_if(files_, [&](const auto& file) {
    return file.first == name || file.first.starts_with(name + "/");
  });
}

}  // namespace oarlock::simulation

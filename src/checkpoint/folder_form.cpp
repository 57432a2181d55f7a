#include "checkpoint/folder_form.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "checkpoint/format/checksum.hpp"
#include "os/process_tree.hpp"
#include "wire/json.hpp"

namespace oarlock::checkpoint {
namespace {

constexpr size_t most_files_in_a_part = 100'000;
constexpr const char* unfinished_advice =
    "finish writing inside the block, or pass the writer's future to oarlock.commit_after()";

void require_closed_files_of(pid_t pid, const std::string& prefix) {
  std::error_code error;
  // A process may end, or close a file, at any moment.
  for (fs::directory_iterator entry(fmt::format("/proc/{}/fd", pid), error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code closed;
    const std::string target = fs::read_symlink(*entry, closed);
    if (!target.starts_with(prefix) || !fs::exists(target, closed)) continue;
    // The link's own permissions say how the file was opened.
    const auto status = fs::symlink_status(*entry, closed);
    if (closed || (status.permissions() & fs::perms::owner_write) == fs::perms::none) continue;
    throw CheckpointError(fmt::format("{} is still open for writing; {}",
                                      target.substr(prefix.size()), unfinished_advice));
  }
}

void require_loadable(const std::vector<std::string>& names) {
  const auto any_ends_with = [&](std::string_view ending) {
    return std::ranges::any_of(names, [&](const auto& name) { return name.ends_with(ending); });
  };
  if (names.empty()) refuse_empty_folder();
  // PyTorch closes its data files some time before it opens this one.
  if (any_ends_with(".distcp") && !any_ends_with(".metadata")) {
    throw CheckpointError(fmt::format(
        "torch.distributed.checkpoint had not written its .metadata; {}", unfinished_advice));
  }
}

}  // namespace

void refuse_empty_folder() {
  throw CheckpointError(fmt::format("no file was written into the folder; {}", unfinished_advice));
}

std::string part_folder(int task) { return fmt::format("part-{}/", task); }

std::vector<FileEntry> list_part(const fs::path& staging, int task) {
  const std::string part = part_folder(task);
  std::vector<FileEntry> files;
  for (const auto& entry : fs::recursive_directory_iterator(staging / part)) {
    const std::string name = entry.path().lexically_relative(staging);
    const auto type = entry.symlink_status().type();
    if (!is_utf8(name)) throw CheckpointError(fmt::format("the name of {} is not UTF-8", name));
    if (type == fs::file_type::directory) {
      files.push_back({name + "/"});
    } else if (type == fs::file_type::regular) {
      const os::Fd file = os::open_file(entry.path(), O_RDONLY);
      files.push_back({name, os::file_size(file.get()), checksum_of_file(file.get())});
    } else {
      throw CheckpointError(fmt::format("{} is a link or a special file; copy its contents instead",
                                        name.substr(part.size())));
    }
    if (files.size() > most_files_in_a_part) {
      throw CheckpointError("a task may write at most 100,000 files");
    }
  }
  return files;
}

void require_closed_files(const fs::path& folder) {
  const std::string prefix = fs::weakly_canonical(folder).string() + "/";
  require_closed_files_of(getpid(), prefix);
  for (const auto& process : os::descendants({})) require_closed_files_of(process.pid, prefix);
}

std::vector<std::string> merge_parts(const std::map<int, WrittenPart>& parts,
                                     Publication& publication) {
  std::vector<std::string> clashes;
  std::map<std::string, FileEntry> merged{{"files/", {"files/"}}};
  for (const auto& [task, part] : parts) {
    for (FileEntry file : part.files) {
      if (!file.name.starts_with(part_folder(task))) {
        throw CheckpointError("a part names a file outside its folder");
      }
      const std::string name = file.name.substr(part_folder(task).size());
      const std::string source = std::exchange(file.name, "files/" + name);
      if (const auto taken = merged.find(file.name); taken != merged.end()) {
        if (taken->second.xxh3 == file.xxh3) continue;
        clashes.push_back(name);
        file.name = fmt::format("clashes/rank-{}/{}", task, name);
      }
      if (!name.ends_with('/')) publication.sources.emplace(file.name, source);
      merged.emplace(file.name, file);
    }
  }
  for (auto& [name, file] : merged) publication.manifest.files.push_back(std::move(file));
  require_loadable(file_names(publication.manifest.files));
  return clashes;
}

}  // namespace oarlock::checkpoint

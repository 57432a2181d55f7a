#include "checkpoint/folder_store.hpp"

#include <fcntl.h>

#include <array>

#include "checkpoint/format/checksum.hpp"
#include "os/flush.hpp"
#include "os/memory.hpp"

namespace oarlock::checkpoint {
namespace {

constexpr uint64_t largest_text = uint64_t{1} << 30;

/// An error in looking is thrown, and never taken for absence.
std::optional<uint64_t> size_of_file(const fs::path& path) {
  return fs::is_regular_file(path) ? std::optional(fs::file_size(path)) : std::nullopt;
}

void copy_over(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  fs::copy_file(from, to, fs::copy_options::overwrite_existing);
}

}  // namespace

void FolderStore::write(const std::string& name, const Source& source) {
  constexpr size_t block = 4096;
  const fs::path path = root_ / name;
  fs::create_directories(path.parent_path());
  const os::Fd file = os::open_file(path, O_WRONLY | O_CREAT | O_TRUNC);
  bool is_aligned = true;
  source([&](std::string_view run) {
    is_aligned &= reinterpret_cast<uintptr_t>(run.data()) % block == 0;
    const size_t direct = is_aligned ? run.size() / block * block : 0;
    if (direct > 0) {
      // The page cache would take a core from the training, and another copy's memory. File
      // systems that cannot do without it refuse the flag.
      fcntl(file.get(), F_SETFL, O_DIRECT);
      os::write_all(file.get(), run.substr(0, direct));
      fcntl(file.get(), F_SETFL, 0);
    }
    os::write_all(file.get(), run.substr(direct));
    is_aligned &= direct == run.size();
  });
  os::sync(file.get(), path);
}

void FolderStore::upload(const fs::path& from, std::span<const std::string> names,
                         const std::string& to) {
  std::vector<fs::path> paths;
  for (const auto& name : names) {
    paths.push_back(root_ / to / name);
    if (from != root_ / to) copy_over(from / name, paths.back());
  }
  os::sync_all(paths);
}

void FolderStore::download(const std::string& from, std::span<const std::string> names,
                           const fs::path& to) {
  for (const auto& name : names) {
    if (!size_of_file(root_ / from / name)) throw Damage(name + " is missing");
    copy_over(root_ / from / name, to / name);
  }
}

std::string FolderStore::locate(const std::string& name) const {
  return name.empty() ? root_ : root_ / name;
}

std::vector<std::string> FolderStore::list(const std::string& folder) {
  std::vector<std::string> names;
  if (!fs::is_directory(root_ / folder)) return names;
  for (const auto& entry : fs::directory_iterator(root_ / folder)) {
    names.push_back(entry.path().filename());
  }
  return names;
}

std::optional<std::string> FolderStore::read(const std::string& name) {
  const auto found = size(name);
  if (!found) return std::nullopt;
  if (found > largest_text) throw Damage(name + " is over 1 GiB");
  return os::read_file(root_ / name);
}

std::optional<uint64_t> FolderStore::size(const std::string& name) {
  return size_of_file(root_ / name);
}

void FolderStore::move(const std::string& from, const std::string& to) {
  std::error_code error;
  fs::rename(root_ / from, root_ / to, error);
  if (!error || (!fs::exists(root_ / from) && fs::exists(root_ / to))) return;
  fs::create_directories((root_ / to).parent_path());
  fs::rename(root_ / from, root_ / to);
}

void FolderStore::remove(const std::string& name) { fs::remove_all(root_ / name); }

void FolderStore::check(const std::string& checkpoint, std::span<const FileEntry> files,
                        bool thorough) {
  size_t bytes = 0;
  for (const auto& file : files) bytes += thorough ? file.size : 0;
  os::in_parallel(files.size(), bytes, [&](size_t index) {
    const FileEntry& file = files[index];
    if (file.name.ends_with('/')) return;
    const os::Fd opened = open_listed(root_ / checkpoint, file);
    if (thorough && checksum_of_file(opened.get()) != file.xxh3) {
      throw Damage(fmt::format("the checksum of {} does not match", file.name));
    }
  });
}

void FolderStore::publish(const Publication& publication) {
  const auto& [staging_folder, name, manifest, sources] = publication;
  const fs::path staging = root_ / staging_folder;
  const std::string text = format_manifest(manifest);
  // An earlier try may have failed only in the last flush.
  if (read(name + "/" + manifest_name) != text) {
    std::set<std::string> kept{manifest_name};
    for (const auto& file : manifest.files) {
      kept.insert(*fs::path(file.name).begin());
      if (file.name.ends_with('/')) fs::create_directories(staging / file.name);
    }
    for (const auto& [file, source] : sources) {
      move(fmt::format("{}/{}", staging_folder, source),
           fmt::format("{}/{}", staging_folder, file));
    }
    for (const auto& entry : list(staging_folder)) {
      if (!kept.contains(entry)) fs::remove_all(staging / entry);
    }
    if (!sources.empty()) sync_folders(staging);
    os::replace_file(staging / manifest_name, text, os::Durability::cached);
    // The folder of checkpoints may itself be new.
    os::sync_all(std::array{staging / manifest_name, staging, fs::canonical(root_).parent_path()});
    fs::rename(staging, root_ / name);
  }
  os::sync(root_);
}

bool FolderStore::withdraw(const std::string& checkpoint) {
  const fs::path path = root_ / checkpoint;
  const std::string doomed = fmt::format("{}removed-{}", pending_prefix, checkpoint);
  if (fs::exists(path)) {
    // NFS grants this lock only on a file that is open for writing.
    const os::Fd manifest(open((path / manifest_name).c_str(), O_RDWR | O_CLOEXEC));
    if (manifest && !os::claim_unless_in_use(manifest.get())) return false;
    remove(doomed);
    fs::rename(path, root_ / doomed);
  }
  remove(doomed);
  return true;
}

os::Fd open_listed(const fs::path& checkpoint, const FileEntry& file) {
  if (!fs::is_regular_file(checkpoint / file.name)) check_size(file, std::nullopt);
  // Only opening it makes NFS look its size up again.
  os::Fd opened = os::open_file(checkpoint / file.name, O_RDONLY);
  check_size(file, os::file_size(opened.get()));
  return opened;
}

os::Fd pin(const fs::path& checkpoint) {
  const fs::path path = checkpoint / manifest_name;
  os::Fd manifest(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (manifest) os::mark_in_use(manifest.get());
  std::error_code ignored;
  return fs::exists(path, ignored) ? std::move(manifest) : os::Fd();
}

void sync_folders(const fs::path& root) {
  std::vector<fs::path> folders{root};
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    if (entry.is_directory()) folders.push_back(entry.path());
  }
  os::sync_all(folders);
}

}  // namespace oarlock::checkpoint

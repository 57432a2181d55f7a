#include "package/held_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace oarlock::package {
namespace {

constexpr std::string_view doomed_prefix = ".removed-";

// The lock is beside the folders: one that is inside would go with its folder, under a waiter.
os::Fd lock_parent(const fs::path& parent) { return os::wait_for_lock(parent / ".lock"); }

fs::path hold_of(const fs::path& folder) { return folder / "held"; }

bool is_idle(const fs::path& folder) {
  const os::Fd hold(open(hold_of(folder).c_str(), O_RDONLY | O_CLOEXEC));
  struct flock sole{};
  sole.l_type = F_WRLCK;
  return !hold || (fcntl(hold.get(), F_OFD_GETLK, &sole) == 0 && sole.l_type == F_UNLCK);
}

}  // namespace

os::Fd hold_folder(const fs::path& folder) {
  fs::create_directories(folder.parent_path());
  const os::Fd turn = lock_parent(folder.parent_path());
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    os::throw_errno("cannot make " + folder.string());
  }
  os::Fd hold = os::open_file(hold_of(folder), O_RDWR | O_CREAT);
  struct flock shared{};
  shared.l_type = F_RDLCK;
  if (fcntl(hold.get(), F_OFD_SETLK, &shared) != 0) {
    os::throw_errno("cannot lock " + folder.string());
  }
  fs::last_write_time(folder, fs::file_time_type::clock::now());
  return hold;
}

void remove_idle_folders(const fs::path& parent,
                         const std::function<bool(const fs::path&)>& unwanted) {
  std::vector<fs::path> doomed;
  try {
    const os::Fd turn = lock_parent(parent);
    for (const auto& entry : std::vector(fs::directory_iterator(parent), {})) {
      const std::string name = entry.path().filename();
      if (name.starts_with(doomed_prefix)) {
        doomed.push_back(entry.path());
      } else if (entry.is_directory() && unwanted(entry.path()) && is_idle(entry.path())) {
        fs::rename(entry.path(),
                   doomed.emplace_back(parent / (std::string(doomed_prefix) + os::random_hex(12))));
      }
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // There is no such folder yet, or the rest can wait for another time.
  }
  // This takes long, so nobody is kept waiting for it.
  std::error_code ignored;
  for (const auto& folder : doomed) fs::remove_all(folder, ignored);
}

}  // namespace oarlock::package

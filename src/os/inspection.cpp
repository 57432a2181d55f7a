#include "os/inspection.hpp"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "os/files.hpp"

namespace oarlock::os {
namespace {

fs::path proc_folder(pid_t pid) { return fs::path("/proc") / std::to_string(pid); }

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code gone;
  for (fs::directory_iterator at(folder, gone); !gone && at != fs::directory_iterator();
       at.increment(gone)) {
    entries.push_back(at->path());
  }
  return entries;
}

std::string status_field(const fs::path& folder, const std::string& label) {
  const std::string text = "\n" + try_read_file(folder / "status").value_or("");
  const auto found = text.find("\n" + label + ":\t");
  if (found == text.npos) return {};
  const auto start = found + label.size() + 3;
  return text.substr(start, text.find('\n', start) - start);
}

bool is_running(const fs::path& thread) { return status_field(thread, "State").starts_with('R'); }

bool is_in_mask(pid_t pid, const std::string& mask, int signal) {
  const uint64_t bits = std::strtoull(status_field(proc_folder(pid), mask).c_str(), nullptr, 16);
  return ((bits >> (signal - 1)) & 1) != 0;
}

}  // namespace

ProcessLook look_at(pid_t pid) {
  const fs::path folder = proc_folder(pid);
  const std::string state = status_field(folder, "State");
  const std::string channel = try_read_file(folder / "wchan").value_or("");
  return {.name = status_field(folder, "Name"),
          .stopped = state.starts_with('T'),
          .traced = state.starts_with('t'),
          .busy = std::ranges::any_of(entries_of(folder / "task"), is_running),
          .sleeps_in = channel == "0" ? "" : channel};
}

bool is_runnable(pid_t pid) { return is_running(proc_folder(pid)); }

bool has_open(pid_t pid, int fd) {
  struct stat ours{};
  return fstat(fd, &ours) == 0 &&
         std::ranges::any_of(entries_of(proc_folder(pid) / "fd"), [&](const fs::path& link) {
           // By name first: a stat of a file on a dead network mount would never return.
           std::error_code gone;
           struct stat theirs{};
           return fs::read_symlink(link, gone).native().starts_with("/memfd:") &&
                  stat(link.c_str(), &theirs) == 0 && theirs.st_ino == ours.st_ino &&
                  theirs.st_dev == ours.st_dev;
         });
}

bool catches(pid_t pid, int signal) { return is_in_mask(pid, "SigCgt", signal); }

void signal_main_thread(pid_t pid, int signal) { syscall(SYS_tgkill, pid, pid, signal); }

bool is_handling(pid_t pid, int signal) {
  return is_in_mask(pid, "SigPnd", signal) || is_in_mask(pid, "SigBlk", signal);
}

}  // namespace oarlock::os

#include "os/process_tree.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <sstream>
#include <unordered_map>

#include "os/process.hpp"

namespace oarlock::os {
namespace {

// /proc/PID/task/TID/children would be quicker, but many kernels are built without it.
std::unordered_multimap<pid_t, Descendant> processes_by_parent() {
  std::unordered_multimap<pid_t, Descendant> processes;
  for (const auto& entry : fs::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") != name.npos) continue;
    const auto status = try_read_file(entry.path() / "stat");
    if (!status || status->empty()) continue;
    // The command name comes first, and may itself hold spaces and brackets.
    std::istringstream fields(status->substr(status->rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    pid_t group = 0;
    Descendant process{.pid = std::stoi(name)};
    if (fields >> state >> parent >> group >> process.session) processes.emplace(parent, process);
  }
  return processes;
}

}  // namespace

std::vector<Descendant> descendants(const std::set<pid_t>& spared) {
  std::vector<Descendant> found;
  if (!has_children()) return found;
  const auto processes = processes_by_parent();
  const auto add_children = [&](pid_t parent, pid_t root) {
    for (auto [at, end] = processes.equal_range(parent); at != end; ++at) {
      Descendant child = at->second;
      if (spared.contains(child.pid) || spared.contains(child.session)) continue;
      child.root = root != 0 ? root : child.pid;
      found.push_back(child);
    }
  };
  add_children(getpid(), 0);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows as it is walked.
  for (size_t next = 0; next < found.size(); ++next) {
    add_children(found[next].pid, found[next].root);
  }
  return found;
}

void end_descendants(const std::set<pid_t>& spared, std::chrono::milliseconds grace) {
  sigset_t child_ended;
  sigset_t previous;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  pthread_sigmask(SIG_BLOCK, &child_ended, &previous);
  const auto deadline = std::chrono::steady_clock::now() + grace;
  std::set<pid_t> asked;
  for (auto left = descendants(spared); !left.empty(); left = descendants(spared)) {
    const bool late = std::chrono::steady_clock::now() >= deadline;
    bool reaped = false;
    bool reachable = false;
    for (const auto& process : left) {
      // A process that sudo started is beyond reach, and waiting for it would never end.
      reachable |= kill(process.pid, 0) == 0;
      if (late || asked.insert(process.pid).second) deliver(process.pid, late ? SIGKILL : SIGTERM);
      reaped |= process.pid == process.root && waitpid(process.pid, nullptr, WNOHANG) > 0;
    }
    if (!reachable && !reaped) break;
    const timespec slice{.tv_sec = 0, .tv_nsec = 50'000'000};
    if (!reaped) sigtimedwait(&child_ended, nullptr, &slice);
  }
  // The wait may have swallowed the signal of a spared child.
  raise(SIGCHLD);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

uint64_t memory_figure(pid_t pid, const char* file, std::string_view label) {
  const std::string text =
      try_read_file(fs::path("/proc") / std::to_string(pid) / file).value_or("");
  const auto found = text.find(label);
  return found == text.npos ? 0 : std::strtoull(&text[found + label.size()], nullptr, 10) * 1024;
}

void deliver(pid_t pid, int signal) {
  kill(pid, signal);
  if (signal != SIGKILL) kill(pid, SIGCONT);
}

}  // namespace oarlock::os

#pragma once

#include <sys/types.h>

#include <chrono>
#include <set>
#include <string_view>
#include <vector>

namespace oarlock::os {

struct Descendant {
  pid_t pid = 0;
  pid_t session = 0;
  /// Its ancestor that is a child of this process; itself if it is one.
  pid_t root = 0;
};

/// Everything below this process. A subreaper misses nothing, whatever called setsid or was
/// orphaned. Trees that start at, or lie in the session of, one of `spared` are left out.
std::vector<Descendant> descendants(const std::set<pid_t>& spared);

/// For processes whose supervisor has gone: long enough for multiprocessing's tracker to remove
/// its shared memory.
constexpr std::chrono::seconds orphan_grace{1};

/// Sends TERM, waits for at most `grace`, sends KILL, and reaps until none is left.
void end_descendants(const std::set<pid_t>& spared, std::chrono::milliseconds grace);

/// A line in kilobytes of a file under /proc/PID, in bytes; zero if the process has gone.
uint64_t memory_figure(pid_t pid, const char* file, std::string_view label);
inline uint64_t anonymous_memory(pid_t pid) { return memory_figure(pid, "status", "RssAnon:"); }

/// Sends a signal, and wakes a stopped process so that it can act on it.
void deliver(pid_t pid, int signal);

}  // namespace oarlock::os

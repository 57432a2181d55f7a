#pragma once

#include "model/checkpoint.hpp"

// Where a job's tasks were at one moment.
namespace oarlock {

/// `blocked` is waiting for somebody to read the job's output.
OARLOCK_ENUM(Activity, unknown, running, waiting, in_collective, in_debugger, blocked, stopped)

struct Stack {
  Activity activity = Activity::unknown;
  /// Python's frames, the innermost last; for another program, what the kernel knows.
  std::string main_thread;
  std::string other_threads;
  auto operator<=>(const Stack&) const = default;
  OARLOCK_FIELDS(activity, main_thread, other_threads)
};

struct StackGroup {
  std::vector<std::string> tasks;
  Stack stack;
  OARLOCK_FIELDS(tasks, stack)
};

struct StackReport {
  Time time;
  int attempt = 0;
  /// The task that the others wait for, where that can be told.
  std::optional<std::string> suspect;
  /// A sentence that names it, or says why none is named.
  std::string verdict;
  /// The suspect's first, and then the smallest.
  std::vector<StackGroup> groups;
  OARLOCK_FIELDS(time, attempt, suspect, verdict, groups)
};

/// "is in a collective", or "are in a collective".
std::string describe(Activity activity, size_t tasks);
std::string describe(const StackGroup& group);

}  // namespace oarlock

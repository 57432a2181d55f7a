#pragma once

#include <variant>

#include "model/record.hpp"

// What an agent and the processes on its host say to each other. The start-up hook in the Python
// package speaks some of these too.
namespace oarlock::wire {

/// Opens a task's connection.
struct Hello {
  int attempt = 0;
  int task = 0;
  OARLOCK_MESSAGE("hello", attempt, task)
};

/// What follows on standard error is this traceback, until TracebackPrinted. Both get Done.
struct Raised {
  std::string summary;
  std::string traceback;
  OARLOCK_MESSAGE("raised", summary, traceback)
};

struct TracebackPrinted {
  OARLOCK_MESSAGE("traceback_printed")
};

struct Serving {
  OARLOCK_MESSAGE("serving")
};

using FromTask = std::variant<Hello, Raised, TracebackPrinted, Serving>;

struct Done {
  OARLOCK_MESSAGE("done")
};

/// Releases a forked task, once the agent has adopted it. Carries its three standard streams.
struct TaskSetup {
  std::vector<std::string> environment;
  OARLOCK_MESSAGE("task_setup", environment)
};

using ToTask = std::variant<Done, TaskSetup>;

struct WarmPlan {
  std::vector<std::string> preload;
  /// The variables that differ between tasks or attempts.
  std::vector<std::string> task_variables;
  OARLOCK_MESSAGE("warm_plan", preload, task_variables)
};

/// Carries a socket for each task, on which the task awaits its TaskSetup.
struct Fork {
  OARLOCK_MESSAGE("fork")
};

using ToInterpreter = std::variant<WarmPlan, Fork>;

struct WarmReady {
  std::string reason;
  OARLOCK_MESSAGE("warm_ready", reason)
};

struct WarmRefused {
  std::string reason;
  OARLOCK_MESSAGE("warm_refused", reason)
};

/// The program changed after the interpreter read it.
struct WarmStale {
  OARLOCK_MESSAGE("warm_stale")
};

struct Forked {
  std::vector<int> pids;
  OARLOCK_MESSAGE("forked", pids)
};

using FromInterpreter = std::variant<WarmReady, WarmRefused, WarmStale, Forked>;

}  // namespace oarlock::wire

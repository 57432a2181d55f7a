#pragma once

#include <memory>
#include <variant>

#include "model/record.hpp"

// What the controller and its agents say to each other.
namespace oarlock {

/// The first message to an agent.
struct Configure {
  JobSpec spec;
  /// The values of the spec's secret variables.
  std::map<std::string, std::string> secrets;
  OARLOCK_MESSAGE("configure", spec, secrets)
};

/// Asks a host to hold ports for its tasks.
struct Prepare {
  int attempt = 0;
  RunSpec run;
  Host host;
  std::vector<Task> tasks;
  OARLOCK_MESSAGE("prepare", attempt, run, host, tasks)
};

/// Goes to every host alike.
struct Start {
  int attempt = 0;
  Gang gang;
  OARLOCK_MESSAGE("start", attempt, gang)
};

/// Sends TERM, or KILL if `force`, to every process of the attempt but those of the spared tasks.
/// An agent answers Cleared once no process at all is left.
struct Stop {
  int attempt = 0;
  bool force = false;
  std::vector<int> spared;
  OARLOCK_MESSAGE("stop", attempt, force, spared)
};

/// How much output an agent may have on its way. Each message costs more than its bytes, so that
/// the number of small ones is bounded too.
constexpr uint64_t output_window = uint64_t{1} << 20;
constexpr uint64_t window_cost(uint64_t bytes) { return bytes + 256; }

/// Lets an agent send this much more output.
struct OutputShown {
  uint64_t bytes = 0;
  OARLOCK_MESSAGE("output_shown", bytes)
};

using ToAgent = std::variant<Configure, Prepare, Start, Stop, OutputShown>;

struct Prepared {
  int attempt = 0;
  /// In the order of the host's tasks.
  std::vector<int> ports;
  /// From the host of the first task only.
  int master_port = 0;
  OARLOCK_MESSAGE("prepared", attempt, ports, master_port)
};

/// The host cannot run the attempt, for a reason that a restart would not change.
struct SetupFailed {
  int attempt = 0;
  std::string reason;
  OARLOCK_MESSAGE("setup_failed", attempt, reason)
};

struct TaskStarted {
  int attempt = 0;
  int task = 0;
  int pid = 0;
  StartMode mode = StartMode::cold;
  std::string reason;
  OARLOCK_MESSAGE("task_started", attempt, task, pid, mode, reason)
};

/// The task's main thread is in TensorFlow's Server.join.
struct TaskServing {
  int attempt = 0;
  int task = 0;
  OARLOCK_MESSAGE("task_serving", attempt, task)
};

/// An exception that nothing caught. The process may live on for any length of time.
struct TaskRaised {
  int attempt = 0;
  int task = 0;
  std::string summary;
  std::string traceback;
  bool lost_peer = false;
  OARLOCK_MESSAGE("task_raised", attempt, task, summary, traceback, lost_peer)
};

struct TaskExited {
  int attempt = 0;
  int task = 0;
  Exit exit;
  /// Whether the agent had signalled it before it ended.
  bool stopped = false;
  bool out_of_memory = false;
  bool lost_peer = false;
  /// The end of its standard error.
  std::string last_words;
  OARLOCK_MESSAGE("task_exited", attempt, task, exit, stopped, out_of_memory, lost_peer, last_words)
};

struct Cleared {
  int attempt = 0;
  OARLOCK_MESSAGE("cleared", attempt)
};

/// What an agent says that bears on the controller's decisions.
using AgentNews =
    std::variant<Prepared, SetupFailed, TaskStarted, TaskServing, TaskRaised, TaskExited, Cleared>;

OARLOCK_ENUM(Stream, out, err)

/// The bytes are the frame's payload.
struct Output {
  int attempt = 0;
  int task = 0;
  Stream stream = Stream::out;
  /// An uncaught exception, which the failure report shows once for all tasks.
  bool traceback = false;
  OARLOCK_MESSAGE("output", attempt, task, stream, traceback)
};

using FromAgent = std::variant<AgentNews, Output>;

}  // namespace oarlock

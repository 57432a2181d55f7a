#pragma once

#include "model/checkpoint.hpp"
#include "model/failure.hpp"
#include "model/placement.hpp"
#include "spec/options.hpp"

// What is known about a job, as it is stored in the job's folder.
namespace oarlock {

/// `lost` is never stored: it is what a reader makes of a job that has neither an end nor a lock.
OARLOCK_ENUM(JobState, reserving, running, succeeded, failed, cancelled, preempted, lost)
OARLOCK_ENUM(StartMode, cold, warm)

struct Exit {
  int code = 0;
  /// Zero if the task exited.
  int signal = 0;
  uint64_t peak_memory = 0;
  Seconds cpu_time{};
  OARLOCK_FIELDS(code, signal, peak_memory, cpu_time)
};

struct TaskRecord {
  std::string name;
  std::optional<int> rank;
  std::string host;
  std::string address;
  std::optional<int> pid;
  std::optional<Exit> exit;
  OARLOCK_FIELDS(name, rank, host, address, pid, exit)
};

/// A rank that is steadily slower than the rest.
struct Straggler {
  std::string task;
  /// Follows the name: "kept the other ranks waiting ...".
  std::string evidence;
  bool operator==(const Straggler&) const = default;
  OARLOCK_FIELDS(task, evidence)
};

/// A library that a task of a warm start had to import for itself.
struct TaskImport {
  std::string library;
  /// Why, and what the user can do about it.
  std::string reason;
  Seconds cpu_time{};
  OARLOCK_FIELDS(library, reason, cpu_time)
};

struct AttemptRecord {
  int number = 0;
  Time started;
  std::optional<Time> ended;
  std::optional<StartMode> start;
  std::string start_reason;
  std::vector<std::string> preloaded;
  /// Of the task that spent longest on them, with the slowest first.
  std::vector<TaskImport> not_preloaded;
  std::vector<Host> hosts;
  std::vector<TaskRecord> tasks;
  Cluster cluster;
  std::optional<Failure> failure;
  int run = 0;
  /// The checkpoint that it was given, and that checkpoint's step once a rank has loaded it.
  std::string checkpoint;
  std::optional<int64_t> resumed_at;
  std::optional<Straggler> straggler;
  OARLOCK_FIELDS(number, run, started, ended, start, start_reason, preloaded, not_preloaded,
                 checkpoint, resumed_at, hosts, tasks, cluster, failure, straggler)
};

/// How a run ended.
struct Outcome {
  JobState state = JobState::succeeded;
  int exit_code = 0;
  std::optional<Failure> failure;
  int restarts = 0;
  /// The last attempt, and its tasks in rank order.
  int attempt = 0;
  std::vector<std::string> tasks;
  std::optional<std::string> latest_checkpoint;
  std::optional<std::string> best_checkpoint;
  OARLOCK_FIELDS(state, exit_code, failure, restarts, attempt, tasks, latest_checkpoint,
                 best_checkpoint)
};

struct JobRecord {
  JobSpec spec;
  /// The options that made the spec.
  std::vector<Setting> settings;
  JobState state = JobState::reserving;
  Time created;
  std::optional<Time> ended;
  std::optional<int> exit_code;
  std::optional<Failure> failure;
  int controller_pid = 0;
  std::string controller_host;
  /// The Python program that owns it.
  std::optional<int> owner_pid;
  std::string tensorboard_url;
  /// The abstract socket on which the controller is asked for stacks.
  std::string stacks_socket;
  OARLOCK_FIELDS(spec, settings, state, created, ended, exit_code, failure, controller_pid,
                 controller_host, owner_pid, tensorboard_url, stacks_socket)
};

/// A line of the job's history.
struct JobEvent {
  Time time;
  std::string kind;
  std::string message;
  OARLOCK_FIELDS(time, kind, message)
};

}  // namespace oarlock

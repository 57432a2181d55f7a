#pragma once

#include <memory>
#include <variant>

#include "model/record.hpp"
#include "model/stacks.hpp"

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
  /// For the ids of its saves.
  std::string controller;
  OARLOCK_MESSAGE("prepare", attempt, run, host, tasks, controller)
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

/// Turns should_stop() true, for the evaluators.
struct TrainingOver {
  int attempt = 0;
  OARLOCK_MESSAGE("training_over", attempt)
};

/// Makes the ranks' further calls to should_stop() wait for StopAt. Gets CallsCounted.
struct CountCalls {
  int attempt = 0;
  int request = 0;
  OARLOCK_MESSAGE("count_calls", attempt, request)
};

/// Each rank's should_stop() is true from this call on; never, if it is zero.
struct StopAt {
  int attempt = 0;
  uint64_t call = 0;
  OARLOCK_MESSAGE("stop_at", attempt, call)
};

/// Gets StackTaken for each running task.
struct TakeStacks {
  int attempt = 0;
  int request = 0;
  /// Reading other threads than the main one carries a small risk of crashing Python.
  bool all_threads = false;
  OARLOCK_MESSAGE("take_stacks", attempt, request, all_threads)
};

/// Answers CheckpointWanted.
struct CheckpointGiven {
  int attempt = 0;
  int request = 0;
  std::optional<CheckpointRef> checkpoint;
  std::optional<std::string> failure;
  OARLOCK_MESSAGE("checkpoint_given", attempt, request, checkpoint, failure)
};

/// Under --persist-every, the task's part is to be written now.
struct PersistSave {
  int attempt = 0;
  int task = 0;
  SaveId save;
  OARLOCK_MESSAGE("persist_save", attempt, task, save)
};

/// The task's part need not be kept, and no longer holds up its later saves.
struct SaveReleased {
  int attempt = 0;
  int task = 0;
  SaveId save;
  /// The task's next save is to raise this.
  std::optional<std::string> failure;
  OARLOCK_MESSAGE("save_released", attempt, task, save, failure)
};

/// The user will not wait for remote storage.
struct AbandonSaves {
  int attempt = 0;
  OARLOCK_MESSAGE("abandon_saves", attempt)
};

/// The host is to send home what its tasks wrote, and leave.
struct Retire {
  std::string label;
  /// What the host's own command exits with, and says.
  int exit_code = 0;
  std::string summary;
  OARLOCK_MESSAGE("retire", label, exit_code, summary)
};

/// Turns a host, or one of its requests, away.
struct Dismiss {
  std::string reason;
  /// False if it may try again.
  bool lasting = true;
  OARLOCK_MESSAGE("dismiss", reason, lasting)
};

using ToAgent = std::variant<Configure, Prepare, Start, Stop, OutputShown, TrainingOver, CountCalls,
                             StopAt, TakeStacks, CheckpointGiven, PersistSave, SaveReleased,
                             AbandonSaves, Retire, Dismiss>;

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
  std::string detail;
  OARLOCK_MESSAGE("setup_failed", attempt, reason, detail)
};

struct TaskStarted {
  int attempt = 0;
  int task = 0;
  int pid = 0;
  StartMode mode = StartMode::cold;
  std::string reason;
  std::vector<std::string> preloaded;
  OARLOCK_MESSAGE("task_started", attempt, task, pid, mode, reason, preloaded)
};

/// All that a forked task has had to import for itself so far.
struct TaskImported {
  int attempt = 0;
  int task = 0;
  std::vector<TaskImport> imports;
  OARLOCK_MESSAGE("task_imported", attempt, task, imports)
};

/// The task cannot take a library as it was preloaded, so the gang must start again.
struct PreloadRejected {
  int attempt = 0;
  int task = 0;
  std::string reason;
  OARLOCK_MESSAGE("preload_rejected", attempt, task, reason)
};

/// The task's main thread is in TensorFlow's Server.join.
struct TaskServing {
  int attempt = 0;
  int task = 0;
  OARLOCK_MESSAGE("task_serving", attempt, task)
};

/// The task's function has returned, and its result is in the call folder.
struct TaskReturned {
  int attempt = 0;
  int task = 0;
  OARLOCK_MESSAGE("task_returned", attempt, task)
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
  /// What it held when the agent killed it for passing its limit.
  std::optional<uint64_t> over_limit;
  OARLOCK_MESSAGE("task_exited", attempt, task, exit, stopped, out_of_memory, lost_peer, last_words,
                  over_limit)
};

/// Every process of the attempt is gone from the host, and every save that returned is written.
struct Cleared {
  int attempt = 0;
  /// The save of each part that the host still has in memory.
  std::vector<SaveId> held;
  OARLOCK_MESSAGE("cleared", attempt, held)
};

/// `none` is a call to save_checkpoint on a rank that has no part in it.
OARLOCK_ENUM(Contribution, part, none, abandoned)

/// A call to save has ended. For a part, PartWritten follows unless it is released first.
struct SaveMade {
  int attempt = 0;
  int task = 0;
  SaveId save;
  Contribution contribution = Contribution::part;
  Scores scores;
  bool pickled = false;
  /// Filled in by the controller, which counts the reports.
  int64_t step = 0;
  DataPositions datasets;
  /// How many checkpoints the task's framework is set to keep; zero for all.
  int limit = 0;
  std::string stage;
  /// The task's generators and loaders, as one line of text.
  std::string rank_state;
  /// Given in the call, in place of those that were reported.
  std::optional<Scores> told_scores;
  bool needs_same_ranks = false;
  /// Filled in by the controller: what the task has reported since its call before.
  Scores reported_scores;
  OARLOCK_MESSAGE("save_made", attempt, task, save, contribution, scores, pickled, datasets, limit,
                  stage, rank_state, told_scores, needs_same_ranks)
};

struct PartWritten {
  int attempt = 0;
  int task = 0;
  SaveId save;
  WrittenPart part;
  std::optional<std::string> failure;
  OARLOCK_MESSAGE("part_written", attempt, task, save, part, failure)
};

struct CheckpointWanted {
  int attempt = 0;
  int task = 0;
  int request = 0;
  /// wait_for_checkpoint(), as opposed to a load.
  bool only_wait = false;
  std::string stage;
  /// The stage's newest, as opposed to the one that the attempt starts it from.
  bool newest = false;
  OARLOCK_MESSAGE("checkpoint_wanted", attempt, task, request, only_wait, stage, newest)
};

/// A ranked task has asked for its share of a dataset.
struct ShareTaken {
  int attempt = 0;
  int task = 0;
  std::string dataset;
  std::string fingerprint;
  /// Sent again with this, in words, when the task takes its first batch.
  std::string start;
  /// It is only to be compared with other ranks', which need not send one.
  bool is_sample = false;
  OARLOCK_MESSAGE("share_taken", attempt, task, dataset, fingerprint, start, is_sample)
};

/// The most calls to should_stop() that any rank of the host has begun.
struct CallsCounted {
  int attempt = 0;
  int request = 0;
  uint64_t calls = 0;
  OARLOCK_MESSAGE("calls_counted", attempt, request, calls)
};

struct StackTaken {
  int attempt = 0;
  int task = 0;
  int request = 0;
  Stack stack;
  OARLOCK_MESSAGE("stack_taken", attempt, task, request, stack)
};

/// The host's other ranks have spent this much of their time waiting for this one in shared-memory
/// collectives. Zero takes that back.
struct TaskAwaited {
  int attempt = 0;
  int task = 0;
  int percent = 0;
  OARLOCK_MESSAGE("task_awaited", attempt, task, percent)
};

/// What an agent says that bears on the controller's decisions.
using AgentNews =
    std::variant<Prepared, SetupFailed, TaskStarted, TaskImported, PreloadRejected, TaskServing,
                 TaskReturned, TaskRaised, TaskExited, Cleared, SaveMade, PartWritten,
                 CheckpointWanted, ShareTaken, CallsCounted, StackTaken, TaskAwaited>;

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

/// A batch of them is the frame's payload.
struct Reports {
  int attempt = 0;
  int task = 0;
  OARLOCK_MESSAGE("reports", attempt, task)
};

/// The first message from an agent that comes over the network.
struct Arrival {
  Host host;
  std::vector<std::string> gpus;
  std::optional<int> node_rank;
  /// From the host's own command line; zero or empty where it says nothing.
  int nodes = 0;
  std::string run_id;
  int workers = 0;
  std::string program;
  bool is_controllers_machine = false;
  OARLOCK_MESSAGE("arrival", host, gpus, node_rank, nodes, run_id, workers, program,
                  is_controllers_machine)
};

/// The command that keeps the host in the job got this signal.
struct StopAsked {
  int signal = 0;
  OARLOCK_MESSAGE("stop_asked", signal)
};

/// For the user. It follows the host's name.
struct HostNotice {
  std::string kind;
  std::string text;
  OARLOCK_MESSAGE("host_notice", kind, text)
};

using FromAgent = std::variant<AgentNews, Output, Reports, Arrival, StopAsked, HostNotice>;

}  // namespace oarlock

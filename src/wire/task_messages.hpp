#pragma once

#include <variant>

#include "wire/warm_messages.hpp"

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

/// Asks for Welcome.
struct Join {
  OARLOCK_MESSAGE("join")
};

/// There are reports in the mailbox, and the agent was not looking.
struct Wake {
  OARLOCK_MESSAGE("wake")
};

/// A report that did not fit in the mailbox is the payload. Done comes once there is room for more.
struct Overflow {
  OARLOCK_MESSAGE("overflow")
};

/// Gets Done once the task's StopGate is no longer undecided.
struct AwaitDecision {
  OARLOCK_MESSAGE("await_decision")
};

/// Gets Done once the result is with the job.
struct Returned {
  OARLOCK_MESSAGE("returned")
};

/// The third is used only under --persist-every.
constexpr int buffers_per_task = 3;

/// Gets SaveGranted once a slot is free, or Refused.
struct BeginSave {
  SaveForm form = SaveForm::state;
  uint64_t size = 0;
  OARLOCK_MESSAGE("begin_save", form, size)
};

/// This and the next two get Done. Were the task to go on at once, its next report could be counted
/// as one that came before the save.
struct EndSave {
  int slot = 0;
  bool keep = true;
  Scores scores;
  bool pickled = false;
  DataPositions datasets;
  int limit = 0;
  /// If not, the save is of a folder whose files are still being written.
  bool finished = true;
  std::string stage;
  std::string rank_state;
  std::optional<Scores> told_scores;
  bool needs_same_ranks = false;
  OARLOCK_MESSAGE("end_save", slot, keep, scores, pickled, datasets, limit, finished, stage,
                  rank_state, told_scores, needs_same_ranks)
};

struct FinishFolder {
  int slot = 0;
  std::optional<std::string> failure;
  OARLOCK_MESSAGE("finish_folder", slot, failure)
};

/// A call that writes nothing, but must still be counted.
struct SkipSave {
  SaveForm form = SaveForm::state;
  bool abandoned = false;
  std::string stage;
  std::string rank_state;
  OARLOCK_MESSAGE("skip_save", form, abandoned, stage, rank_state)
};

/// Gets Loaded or Refused.
struct Load {
  bool only_wait = false;
  std::string stage;
  bool newest = false;
  OARLOCK_MESSAGE("load", only_wait, stage, newest)
};

/// Gets PartFetched or Refused.
struct FetchPart {
  CheckpointRef checkpoint;
  /// The rank whose tensors are wanted. Nothing for the index, or the files of the folder form.
  std::optional<int> part;
  /// The file of the ranks' generators is wanted instead.
  bool rank_states = false;
  OARLOCK_MESSAGE("fetch_part", checkpoint, part, rank_states)
};

/// The name of the group of all ranks, which C++ programs use.
constexpr const char* world_group = "world";

/// Gets GroupJoined.
struct JoinGroup {
  std::string name;
  int rank = 0;
  int size = 0;
  OARLOCK_MESSAGE("join_group", name, rank, size)
};

/// Gets Done.
struct TakeShare {
  std::string dataset;
  std::string fingerprint;
  std::string start;
  bool is_sample = false;
  OARLOCK_MESSAGE("take_share", dataset, fingerprint, start, is_sample)
};

/// For a dataset whose files this host cannot see. Gets DatasetFetched or Refused.
struct FetchDataset {
  std::string dataset;
  OARLOCK_MESSAGE("fetch_dataset", dataset)
};

using FromTask =
    std::variant<Hello, Raised, TracebackPrinted, Serving, Join, Wake, Overflow, AwaitDecision,
                 Returned, BeginSave, EndSave, SkipSave, Load, FinishFolder, FetchPart, JoinGroup,
                 TakeShare, FetchDataset, ImportNews>;

/// Carries the mailbox, and the StopGates of the host's tasks.
struct Welcome {
  Task task;
  int world_size = 0;
  std::string call_folder;
  int ranked_hosts = 0;
  std::map<std::string, std::string> datasets;
  size_t gate = 0;
  OARLOCK_MESSAGE("welcome", task, world_size, call_folder, ranked_hosts, datasets, gate)
};

/// Carries the slot's memory, unless the save is of a folder.
struct SaveGranted {
  int slot = 0;
  /// Changes when the slot gets other memory.
  int64_t memory_id = 0;
  uint64_t capacity = 0;
  std::string folder;
  OARLOCK_MESSAGE("save_granted", slot, memory_id, capacity, folder)
};

struct Loaded {
  std::optional<CheckpointRef> checkpoint;
  bool trusted = false;
  OARLOCK_MESSAGE("loaded", checkpoint, trusted)
};

struct PartFetched {
  std::string folder;
  /// If set, this carries the part's image, which stays as it is while anyone has it open or
  /// mapped.
  std::optional<uint64_t> size_in_memory;
  OARLOCK_MESSAGE("part_fetched", folder, size_in_memory)
};

/// Carries the group's memory.
struct GroupJoined {
  bool crowded = false;
  OARLOCK_MESSAGE("group_joined", crowded)
};

struct DatasetFetched {
  std::string path;
  OARLOCK_MESSAGE("dataset_fetched", path)
};

struct Refused {
  std::string reason;
  OARLOCK_MESSAGE("refused", reason)
};

struct Done {
  OARLOCK_MESSAGE("done")
};

using ToTask = std::variant<Done, TaskSetup, Welcome, SaveGranted, Loaded, PartFetched, GroupJoined,
                            DatasetFetched, Refused>;

}  // namespace oarlock::wire

#pragma once

#include <set>

#include "control/machine/pace.hpp"
#include "control/machine/rounds.hpp"
#include "control/machine/saves.hpp"

namespace oarlock::control {

struct TaskStatus {
  bool started = false;
  bool serving = false;
  /// It exited with code 0 by itself, or its function returned.
  bool finished = false;
  /// It has exited, or its host is lost.
  bool gone = false;
  /// Its entry among the attempt's symptoms.
  std::optional<size_t> symptom;
  int64_t reports = 0;
  std::optional<Time> last_report;
};

/// The ranks that have asked for their share of one dataset.
struct Readers {
  std::set<int> ranks;
  /// What the first of them found, and who that was.
  std::string fingerprint;
  int first = 0;
  /// Where the first to take a batch began, and who that was.
  std::optional<std::pair<std::string, int>> start;
  bool is_sample = false;
};

/// Tasks have been asked for their stacks.
struct Examination {
  int request = 0;
  Time deadline;
  std::set<int> awaited;
  std::map<int, Stack> stacks;
};

/// How long the attempt has gone without output, a report or a save.
struct Silence {
  Time since;
  /// When to look at it again. Signs of life do not move this, so that they cost no timer.
  std::optional<Time> review_at;
  /// Whether its stacks have been saved.
  bool noted = false;
};

struct Attempt {
  AttemptRecord record;
  std::vector<TaskStatus> tasks;
  /// In the order heard.
  std::vector<Symptom> symptoms;
  /// Agents that may still have processes of this attempt.
  std::set<int> busy_agents;
  /// Tasks that are left to run their exit handlers while the others are stopped.
  std::set<int> spared;
  /// The end of the grace of the tasks that were stopped while evaluators went on.
  std::optional<Time> kill_services_at;
  // Tallies of `tasks`, so that an event costs the same in a gang of any size.
  int started = 0;
  int gone = 0;
  int ranks_finished = 0;
  int ranks_at_rest = 0;
  int evaluators_running = 0;
  /// Tasks that are neither gone nor known to have failed.
  int silent = 0;
  bool only_lost_peers = true;
  Saves saves;
  Rounds rounds;
  std::map<std::string, Readers> readers;
  std::optional<Time> failed_at;
  /// When the attempt before failed, until this one reports.
  std::optional<Time> recovering_since;
  Silence silence;
  bool warned_of_silence = false;
  std::optional<Examination> examination;
  Pace pace;
  /// What the collectives show, which is better evidence than the pace.
  std::optional<Straggler> awaited;
  /// It is being stopped so that the gang can be placed again.
  bool moving = false;
  /// It is being stopped because a task could not take a preloaded library.
  bool starting_again = false;

  /// Whether it was stopped for a reason that is no failure, with its training unfinished.
  bool is_cut_short() const { return moving || starting_again; }
};

/// The engine is looking for room.
struct Reserving {};

/// The gang has room, and its owner has no run for it.
struct Idle {};

/// The checkpoint to start from is being checked.
struct Choosing {};

/// The agents are taking ports.
struct Preparing {
  std::set<int> awaited_agents;
  int master_port = 0;
};

struct Training {};

/// The ranks are to save and leave, for a preemption or a move.
struct Yielding {
  Time deadline;
  int request = 0;
  /// Until these have answered, should_stop() has not turned.
  std::set<int> awaited_agents;
  uint64_t calls = 0;
  /// The tasks before this one have nothing more to save.
  int first_busy = 0;
};

/// Training is over, and evaluators are finishing.
struct Evaluating {
  Time deadline;
};

/// Something has failed, and the others may still have something to say about why.
struct Diagnosing {
  Time deadline;
  /// Whether the ranks that said nothing have been asked for their stacks.
  bool examined = false;
};

struct Stopping {
  /// An index into the symptoms; nothing if the attempt has not failed.
  std::optional<size_t> cause;
  /// Until then, tasks that raised an exception may run their exit handlers in peace.
  std::optional<Time> spare_until;
  std::optional<Time> explain_at;
  std::optional<Time> kill_at;
};

/// The tasks are gone, and the last checkpoints are being committed.
struct Settling {
  std::optional<size_t> cause;
};

struct Ended {};

using Phase = std::variant<Reserving, Idle, Choosing, Preparing, Training, Yielding, Evaluating,
                           Diagnosing, Stopping, Settling, Ended>;

/// What lasts from one attempt of a run to the next.
struct Run {
  RunSpec spec;
  bool active = false;
  int restarts = 0;
  int restarts_without_checkpoint = 0;
  /// The checksums of the newest checkpoint's files, if this controller committed it.
  std::string newest_contents;
  /// For the contents of recent checkpoints, as hashes, the attempt that first saved them.
  std::map<size_t, int> first_saved_in;
  /// Checkpoints that a restart has saved again, and which no longer count towards --keep.
  std::set<int64_t> repeated;
  /// From --from-checkpoint.
  std::optional<CheckpointRef> given;
  bool has_stages = false;
  /// Whether ranks besides rank 0 call save_checkpoint().
  bool other_ranks_save = false;
  bool warned_of_order = false;
  /// Set once the user has asked to stop.
  std::optional<int> cancel_code;
  bool preempted = false;
  std::optional<Failure> last_failure;
  /// Its own, oldest first.
  std::vector<CheckpointRef> checkpoints;
  int64_t next_checkpoint = 1;
  /// What every rank of the current attempt loads.
  std::optional<CheckpointRef> start;
  bool loads_checkpoints = false;
  bool warned_of_score = false;
  bool warned_of_clash = false;
  bool warned_of_disk = false;
  std::optional<Time> first_commit;
  uint64_t bytes_since_first_commit = 0;
};

struct State {
  JobRecord job;
  /// Random, so that no two controllers of a job give a save the same id.
  std::string controller;
  Phase phase;
  Placement placement;
  /// Indexes into the placement's hosts, for the agents that are still there.
  std::map<int, int> host_of_agent;
  Run run;
  Attempt attempt;
  int next_attempt = 0;
  /// Numbers the questions put to agents, so that a late answer is known as one.
  int requests = 0;
  /// The next attempt needs a new placement, though no host is lost.
  bool misplaced = false;
  /// That is because a host is about to go, and not only because there is more room.
  bool must_leave = false;
  bool warned_of_imports = false;
  /// The job is to end with this run.
  bool closing = false;
  Outcome last_outcome;
};

}  // namespace oarlock::control

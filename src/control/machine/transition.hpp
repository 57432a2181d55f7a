#pragma once

#include <algorithm>

#include "control/machine/machine.hpp"

namespace oarlock::control {

/// The handling of one event.
class Transition {
 public:
  Transition(State& state, Time now) : state_(state), attempt_(state.attempt), now_(now) {}

  std::vector<Action> handle(Event& event);

 private:
  // lifecycle.cpp: the reservation, runs, and what follows an attempt.
  void on(Begin& begin);
  void on(Reserved& reserved);
  void on(ReserveRefused& refused);
  void on(StartRun& start);
  void on(Cancel& cancel);
  bool has_every_host() const;
  void proceed();
  void end_attempt_if_clear();
  void end_attempt_if_settled();
  void end_run(std::optional<Failure> failure);
  void end_job();

  // machine.cpp: starting and stopping an attempt.
  void on(Heard& heard);
  void on(HostLost& lost);
  void on(Tick& tick);
  void hear(int agent, const Prepared& prepared);
  void hear(int agent, const SetupFailed& failed);
  void hear(int agent, const Cleared& cleared);
  void begin_attempt();
  void start_tasks(int master_port);
  void kill_services();
  void stop_for_failure();
  void stop_attempt(std::optional<size_t> cause);
  void signal_tasks(bool force, std::vector<int> spared = {});
  void announce(std::string kind, std::string message, bool shown);

  // task_news.cpp: what follows from each task's fate.
  void hear(const TaskStarted& started);
  void hear(const TaskServing& serving);
  void hear(const TaskReturned& returned);
  void hear(const TaskRaised& raised);
  void hear(const TaskExited& exited);
  void mark_finished(int task);
  void mark_gone(int task);
  void note_symptom(Symptom symptom, std::optional<int> task);
  void wait_for_culprit();
  bool counts_as_failure(int task) const;
  bool training_is_over() const;
  void check_progress();
  void announce_servers();
  void end_training();
  std::vector<int> evaluators() const;

  // import_news.cpp: what a warm start leaves to the tasks.
  void hear(const TaskImported& imported);
  void hear(const PreloadRejected& rejected);

  // checkpoints.cpp
  void on(CheckpointFound& found);
  void choose_checkpoint();
  void add_checkpoint(const PendingSave& save, const Committed& committed);
  void warn_of_full_disk(const Committed& committed);
  void prune();

  // saves.cpp
  void on(CommitEnded& ended);
  void hear(const SaveMade& made);
  void hear(const PartWritten& written);
  void note_call_without_pieces(const SaveMade& made);
  void add_part(const SaveMade& made, int64_t step);
  /// How many reports stand before the save.
  int64_t step_of_save(const SaveMade& made);
  void commit(const SaveId& id);
  void note_call(const SaveMade& made);
  /// How long a save that is written may wait for other ranks to make the call.
  Seconds patience_for(const SaveId& id, const PendingSave& save) const;
  /// Whether a failed gang is left running a moment longer, for ranks that have yet to make rank
  /// 0's last call.
  bool spares_late_ranks() const;
  void commit_written_saves(bool without_waiting = false);
  /// What this attempt starts the stage from.
  std::optional<CheckpointRef> start_of_stage(const std::string& stage) const;
  bool repeats_start(const PendingSave& save) const;
  void warn_of_scores(const CheckpointInfo& info);
  void settle_part(const SaveId& id, int task);
  /// Takes a copy, since the save that holds the id is removed.
  void close_save(SaveId id);
  void release(const SaveId& id, int task);
  void review_missing_parts();
  /// Returns what, if anything, turns an attempt whose training succeeded into a failure.
  std::optional<std::string> close_saves(bool training_succeeded);

  // saves_in_memory.cpp
  void note_part_in_memory(const SaveId& id, int task);
  /// The saves that every rank has made, and that are not being written.
  std::vector<SaveId> whole_in_memory() const;
  void persist_if_due();
  void persist_for(Waiter& waiter);
  void persist(const SaveId& id);

  // loads.cpp
  void hear(const CheckpointWanted& wanted);
  void note_rank_at_rest(int task);
  void answer_waiters();
  /// False if it must wait.
  bool answer(const Waiter& waiter);
  /// A task whose part the save lacks, and that will never make it.
  std::optional<int> absent_from(const SaveId& id) const;

  // shares.cpp: every rank must read its share of the same rows.
  void hear(const ShareTaken& taken);
  void require_shares(int task);
  void fail_for_share(int task, std::string summary);

  // yielding.cpp: letting the ranks save before they are stopped.
  void on(Move& move);
  void hear(int agent, const CallsCounted& counted);
  void begin_move();
  void begin_yielding();
  void end_yielding();

  // hangs.cpp: silence, and stacks.
  void on(Printed& printed);
  void on(StacksWanted& wanted);
  void hear(const StackTaken& taken);
  void note_sign_of_life();
  void review_silence();
  void examine(bool all_threads = true);
  void end_examination();
  void judge_silence(const StackReport& report);
  void note_hang(const StackReport& report, std::string summary, const std::string& preface = "");
  void examine_or_stop_for_failure();
  void judge_victims(const StackReport& report);

  // report_news.cpp
  void hear(const TaskAwaited& awaited);
  void update_straggler();
  void on(Reported& reported);
  void add_automatic_metrics(int task, Report& report);
  void note_save_for_rounds(int task);
  void deliver_rounds();

  template <class Wanted>
  Wanted* in() const {
    return std::get_if<Wanted>(&state_.phase);
  }
  bool in_attempt() const { return !attempt_.busy_agents.empty(); }
  int agent_of(int task) const {
    return state_.placement.hosts[state_.placement.tasks[task].host].agent;
  }

  State& state_;
  Attempt& attempt_;
  Time now_;
  std::vector<Action> actions_;
};

}  // namespace oarlock::control

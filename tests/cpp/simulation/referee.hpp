#pragma once

#include "scenario.hpp"

namespace oarlock::simulation {

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

/// Holds the machine's actions against its events and against what really happened. It never looks
/// at the machine's state.
class Referee {
 public:
  explicit Referee(const Scenario& scenario);

  void see(const control::Event& event);
  void judge(const control::Action& action);

  void note_earlier_checkpoint(const RunSpec& run, const std::string& path);
  /// `subject` names a task or a host.
  void note_culprit(FailureKind kind, const std::string& subject);
  void note_at_rest(const Task& task, bool finished);
  void note_hang() { attempt_.has_hung = true; }
  void note_should_stop(int attempt, uint64_t call, bool answer);
  /// The host has no process left.
  void note_vacated(int agent) { occupied_.erase(agent); }

  bool has_hung() const { return attempt_.has_hung; }
  bool job_has_ended() const { return ended_; }
  bool knows_of_loss(int agent) const { return lost_.contains(agent); }
  bool is_stale(const control::Event& event) const;

 private:
  struct SaveFacts {
    size_t order = 0;
    std::set<int> made;
    std::set<int> written;
    bool commit_asked = false;
    bool commit_ended = false;
    bool committed = false;
    bool failed = false;
  };
  struct AttemptFacts {
    int number = -1;
    std::string start;
    std::set<std::pair<FailureKind, std::string>> culprits;
    std::set<int> at_rest;
    bool lead_finished = false;
    std::map<SaveId, SaveFacts> saves;
    std::map<int, SaveId> last_save;
    /// By agent and request.
    std::map<std::pair<int, int>, CheckpointWanted> loads;
    std::map<int, std::string> in_use;
    std::set<int> reporters;
    int64_t rounds = 0;
    std::map<uint64_t, bool> should_stop;
    bool stopped_early = false;
    bool has_hung = false;
    bool keeps_in_memory = false;
    bool lost_a_host = false;
    /// The order of the newest save that has been sent to be committed.
    size_t last_asked = 0;
    bool may_move = false;
    bool restart_announced = false;
    bool ended = false;
  };
  struct RunFacts {
    RunSpec spec;
    bool active = false;
    bool cancelled = false;
    bool preempted = false;
    bool refused = false;
    bool has_loaded = false;
    int attempts = 0;
    int restarts = 0;
    int restarts_since_commit = 0;
    bool restart_is_due = false;
  };

  // referee.cpp: attempts, runs and rounds.
  void check(const control::Send& send);
  void check(const control::SaveAttempt& save);
  void check(const control::Announce& announce);
  void check(const Round& round);
  void check(const control::EndRun& end);
  void check(const control::EndJob& end);
  void begin_attempt(int number);
  bool deserves_restart(FailureKind kind);
  void check_success();

  // referee_checkpoints.cpp
  void see_news(const control::Heard& heard);
  void see_commit(const control::CommitEnded& ended);
  void check(const control::Commit& commit);
  void check(const control::Discard& discard);
  void check(const control::Prune& prune);
  void check_answer(int agent, const CheckpointGiven& given);
  void check_saves_are_over();
  void check_last_save();
  /// Whether it was kept in memory, and a later save is whole.
  bool is_superseded(const SaveId& id) const;
  size_t parts_of(const SaveId& save) const;

  const Scenario& scenario_;
  size_t world_size_ = 0;
  RunFacts run_;
  AttemptFacts attempt_;
  /// The path of the newest checkpoint, by run.
  std::map<int, std::string> newest_;
  std::set<int> occupied_;
  std::set<int> lost_;
  /// A move was asked for, and the gang has not been placed since.
  bool move_is_due_ = false;
  bool ended_ = false;
};

}  // namespace oarlock::simulation

#pragma once

#include "control/machine/state.hpp"

// The controller's decisions. Nothing here makes a system call or reads a clock.
namespace oarlock::control {

struct Begin {};
struct Reserved {
  std::vector<Allocation> allocations;
};
struct ReserveRefused {
  std::string reason;
};
struct Heard {
  int agent = 0;
  AgentNews news;
};
struct HostLost {
  int agent = 0;
  std::string reason;
};
/// The user asks to stop. A second request skips the grace.
struct Cancel {
  int exit_code = 0;
  bool ends_job = true;
  bool by_owner = false;
  /// The ranks get to save first, and a second such request changes nothing.
  bool preempts = false;
};
/// The engine wants to place the gang again.
struct Move {
  std::string reason;
  /// A host is about to go. If not, there is only more room.
  bool urgent = false;
};
struct Printed {};
struct StacksWanted {};
struct StartRun {
  RunSpec spec;
};
struct Reported {
  int attempt = 0;
  int task = 0;
  std::vector<Report> reports;
};
/// Answers FindCheckpoint.
struct CheckpointFound {
  Choice choice;
  std::optional<std::string> failure;
};
/// Answers Commit.
struct CommitEnded {
  SaveId save;
  Committed committed;
  std::optional<std::string> failure;
};
/// The time that next_deadline() named has come. Harmless at any other time.
struct Tick {};

using Event = std::variant<Begin, Reserved, ReserveRefused, Heard, HostLost, Cancel, Move, Printed,
                           StacksWanted, StartRun, Reported, CheckpointFound, CommitEnded, Tick>;

struct Reserve {
  /// If set, a gang that may shrink or grow must have just this many.
  std::optional<int> workers;
};
struct Send {
  int agent = 0;
  ToAgent message;
};
struct SendToAll {
  ToAgent message;
};
struct SaveJob {};
struct SaveAttempt {
  AttemptRecord record;
};
/// The current attempt's record has changed in a way that can wait, and be saved with others.
struct SaveAttemptSoon {};
/// A line for the job's history, and for the user if `shown`.
struct Announce {
  std::string kind;
  std::string message;
  bool shown = false;
};
struct FindCheckpoint {
  RunSpec run;
};
struct Commit {
  std::string folder;
  std::string mirror;
  CheckpointInfo info;
  std::map<int, WrittenPart> parts;
  std::vector<std::string> rank_states;
};
struct Discard {
  std::string folder;
  SaveId save;
};
struct Prune {
  std::string folder;
  int64_t number = 0;
};
/// An attempt has begun.
struct OpenReports {};
struct ResumeReports {
  int64_t step = 0;
};
/// Answers StacksWanted too. Nothing if no task is running.
struct SaveStacks {
  std::optional<StackReport> report;
};
struct ShowReserved {};
struct ShowCheckpoint {
  CheckpointRef checkpoint;
};
struct EndRun {
  Outcome outcome;
};
struct EndJob {
  Outcome outcome;
};

using Action =
    std::variant<Reserve, Send, SendToAll, SaveJob, SaveAttempt, SaveAttemptSoon, Announce,
                 FindCheckpoint, Commit, Discard, Prune, OpenReports, ResumeReports, SaveStacks,
                 ShowReserved, ShowCheckpoint, Round, EndRun, EndJob>;

/// Events of an earlier attempt, of an agent that is gone, and repeats are all dropped.
std::vector<Action> step(State& state, Event event, Time now);

/// What the job is doing, in a word.
std::string_view phase_name(const State& state);

std::optional<Time> next_deadline(const State& state);

}  // namespace oarlock::control

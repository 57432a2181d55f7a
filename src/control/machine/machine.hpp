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
};
/// The time that next_deadline() named has come. Harmless at any other time.
struct Tick {};

using Event = std::variant<Begin, Reserved, ReserveRefused, Heard, HostLost, Cancel, Tick>;

struct Reserve {};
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
/// A line for the job's history, and for the user if `shown`.
struct Announce {
  std::string kind;
  std::string message;
  bool shown = false;
};
struct EndJob {
  Outcome outcome;
};

using Action = std::variant<Reserve, Send, SendToAll, SaveJob, SaveAttempt, Announce, EndJob>;

/// Events of an earlier attempt, of an agent that is gone, and repeats are all dropped.
std::vector<Action> step(State& state, const Event& event, Time now);

std::optional<Time> next_deadline(const State& state);

}  // namespace oarlock::control

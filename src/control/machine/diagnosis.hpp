#pragma once

#include "control/machine/state.hpp"

// From what tasks did to whom to blame.
namespace oarlock::control {

/// With only its subject filled in.
Symptom about(const State& state, int id);
Symptom symptom_of(const State& state, const TaskRaised& raised);
Symptom symptom_of(const State& state, const TaskExited& exited);

/// Picks the symptom to blame, by kind and then by time. If all are victims and a rank had
/// exited without a fault, it adds a symptom for that rank.
size_t choose_cause(State& state);

Failure make_failure(const State& state, size_t cause);

/// The tasks that have started and are not gone.
std::vector<std::string> names_still_running(const State& state);

/// What a stopping attempt still waits for.
std::string explain_slow_stop(const State& state);

}  // namespace oarlock::control

#pragma once

#include "control/machine/state.hpp"

namespace oarlock::control {

/// If the run should restart after this failure, how the restart is counted: "1 of 3".
std::optional<std::string> restart_after(const Run& run, const Symptom& cause);

/// Whether the program is one that can be stopped and started again, when nothing has failed.
bool can_move(const Run& run);

/// Whether the gang could not go on from the run's newest checkpoint at another size.
bool needs_same_ranks(const Run& run);

}  // namespace oarlock::control

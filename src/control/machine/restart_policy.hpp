#pragma once

#include "control/machine/state.hpp"

namespace oarlock::control {

/// If the run should restart after this failure, how the restart is counted: "1 of 3".
std::optional<std::string> restart_after(const Run& run, const Symptom& cause);

}  // namespace oarlock::control

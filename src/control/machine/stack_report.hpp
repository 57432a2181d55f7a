#pragma once

#include "control/machine/state.hpp"

namespace oarlock::control {

/// Groups the stacks, which are by task id, and names the task that the others wait for.
StackReport make_stack_report(const State& state, const std::map<int, Stack>& stacks, Time now);

/// Whether the silence is the user's own doing: a debugger, or a terminal that shows nothing.
bool is_paused(const StackReport& report);

/// The verdict and the first few groups, for a failure's detail.
std::string summarise(const StackReport& report);

}  // namespace oarlock::control

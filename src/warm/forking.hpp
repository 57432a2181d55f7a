#pragma once

#include "wire/blocking_connection.hpp"

namespace oarlock::warm {

/// Forks a task for each socket that came with the agent's request, as a child of the agent's.
/// Returns its socket in each task, and an empty one in the warm interpreter.
os::Fd fork_tasks(wire::BlockingConnection& agent);

/// Gives a fresh fork its session and streams, and returns its variables. It exits if the agent
/// has gone or no longer wants it.
std::vector<std::string> become_task(os::Fd socket, pid_t agent_pid);

}  // namespace oarlock::warm

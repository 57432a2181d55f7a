#pragma once

#include "os/fd.hpp"

namespace oarlock::agent {

/// Runs one host's tasks for the controller at the other end of `socket`. When that link closes,
/// for whatever reason, it ends every process that it started and returns.
void run_agent(os::Fd socket);

}  // namespace oarlock::agent

#pragma once

#include "os/fd.hpp"
#include "wire/host_messages.hpp"

// The processes that run on a host. Each ends all that it started before it returns.
namespace oarlock::agent {

/// The agent of the controller that is its parent, at the other end of the socket.
void run_local_agent(os::Fd socket);

/// The same for one that stays up between jobs, with its warm interpreters. The first job is
/// offered on the socket, and later ones on the abstract socket of that name.
void run_kept_agent(os::Fd socket, const std::string& name);

/// An agent that reaches its controller over the network. Its keeper is at the other end of the
/// socket.
void run_remote_agent(os::Fd socket);

/// Keeps this host in a job: starts its agent, cleans up if that is killed, and starts another if
/// the order says to rejoin. It leaves when `tether`, if there is one, closes. Returns the exit
/// code.
int keep_host(wire::JoinOrder order, std::optional<Seconds> patience, os::Fd tether);

}  // namespace oarlock::agent

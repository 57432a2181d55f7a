#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "os/fd.hpp"

// TCP over IPv4. Every socket here is non-blocking.
namespace oarlock::os {

/// On every interface; zero picks a free port. Returns nothing if the port is taken.
std::optional<Fd> try_listen_tcp(int port);
std::optional<Fd> accept_tcp(int listener);
/// Throws std::system_error; a name that does not resolve counts as an unreachable host.
Fd connect_tcp(const std::string& host, int port, std::chrono::milliseconds timeout);

int local_port(int socket);
std::string local_address(int socket);
std::string peer_address(int socket);

/// The address of this machine that routes to `host`. Sends nothing.
std::string address_toward(const std::string& host);
/// Whether a name or address is one of this machine's.
bool is_this_machine(const std::string& host);
/// The interface that has this name or address; empty if none does.
std::string interface_of(const std::string& host);

inline bool is_loopback(const std::string& address) { return address.starts_with("127."); }

}  // namespace oarlock::os

#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "os/fd.hpp"

namespace oarlock::os {

/// The kernel carries at most 253 descriptors in one message.
constexpr size_t max_passed_descriptors = 250;

std::pair<Fd, Fd> make_socket_pair();

/// Names are in the abstract namespace, so they leave no file and vanish with their owner.
/// Returns nothing if the name is taken.
std::optional<Fd> try_listen(const std::string& name);
Fd connect_to(const std::string& name);

/// The next waiting connection, if any. Abstract names have no permissions, so connections from
/// other users are dropped here.
std::optional<Fd> accept_own_user(int listener);

/// Whether the process at the other end belongs to this user.
bool is_own_user(int socket);

/// These two never block. They return the number of bytes moved, which is zero if the socket is
/// not ready, or nothing once the peer has gone.
std::optional<size_t> send_some(int socket, std::string_view bytes,
                                std::span<const Fd> descriptors);
std::optional<size_t> receive_some(int socket, std::span<char> bytes, std::deque<Fd>& descriptors);

}  // namespace oarlock::os

#include "os/unix_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstring>

namespace oarlock::os {
namespace {

struct alignas(cmsghdr) DescriptorSpace {
  std::array<char, CMSG_SPACE(sizeof(int) * max_passed_descriptors)> bytes;
};

Fd make_socket(int flags) {
  return Fd::checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0),
                     "cannot make a socket");
}

template <class Call>
int with_address(const Fd& socket, const std::string& name, Call call) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return retry([&] {
    return call(socket.get(), reinterpret_cast<sockaddr*>(&address),
                offsetof(sockaddr_un, sun_path) + 1 + length);
  });
}

std::optional<size_t> moved(ssize_t result) {
  if (result > 0) return result;
  if (result < 0 && errno == EAGAIN) return 0;
  return std::nullopt;
}

}  // namespace

std::pair<Fd, Fd> make_socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("cannot make a socket pair");
  }
  return {Fd(ends[0]), Fd(ends[1])};
}

std::optional<Fd> try_listen(const std::string& name) {
  Fd listener = make_socket(SOCK_NONBLOCK);
  if (with_address(listener, name, bind) == 0 && listen(listener.get(), SOMAXCONN) == 0) {
    return listener;
  }
  if (errno != EADDRINUSE) throw_errno("cannot listen on " + name);
  return std::nullopt;
}

Fd connect_to(const std::string& name) {
  Fd connection = make_socket(0);
  if (with_address(connection, name, connect) != 0) throw_errno("cannot connect to " + name);
  return connection;
}

bool is_own_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

std::optional<Fd> accept_own_user(int listener) {
  while (Fd connection{retry([&] { return accept4(listener, nullptr, nullptr, SOCK_CLOEXEC); })}) {
    if (is_own_user(connection.get())) return connection;
  }
  if (errno != EAGAIN && errno != ECONNABORTED) throw_errno("cannot accept a connection");
  return std::nullopt;
}

std::optional<size_t> send_some(int socket, std::string_view bytes,
                                std::span<const Fd> descriptors) {
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  DescriptorSpace space{};
  if (!descriptors.empty()) {
    static_assert(sizeof(Fd) == sizeof(int));
    message.msg_control = &space;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), std::as_bytes(descriptors).data(), descriptors.size_bytes());
  }
  return moved(retry([&] { return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL); }));
}

std::optional<size_t> receive_some(int socket, std::span<char> bytes, std::deque<Fd>& descriptors) {
  iovec data{bytes.data(), bytes.size()};
  DescriptorSpace space;
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = &space;
  message.msg_controllen = sizeof space;
  const auto result =
      retry([&] { return recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC); });
  if (const cmsghdr* header = result > 0 ? CMSG_FIRSTHDR(&message) : nullptr) {
    for (size_t at = 0; at < header->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
      descriptors.emplace_back(fd);
    }
  }
  return moved(result);
}

}  // namespace oarlock::os

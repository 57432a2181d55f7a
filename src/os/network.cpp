#include "os/network.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <array>
#include <cstring>
#include <system_error>

namespace oarlock::os {
namespace {

sockaddr* generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

Fd inet_socket(int type) {
  return Fd::checked(socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                     "cannot make a socket");
}

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

// Keep-alives end a transfer whose peer has vanished; a job's own link notices far sooner.
void tune(int socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 20);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
}

std::optional<sockaddr_in> try_resolve(const std::string& host, int port) {
  addrinfo wanted{};
  wanted.ai_family = AF_INET;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &wanted, &found) != 0) return std::nullopt;
  sockaddr_in address{};
  std::memcpy(&address, found->ai_addr, sizeof address);
  freeaddrinfo(found);
  address.sin_port = htons(port);
  return address;
}

sockaddr_in resolve(const std::string& host, int port) {
  if (const auto address = try_resolve(host, port)) return *address;
  throw std::system_error(EHOSTUNREACH, std::generic_category(),
                          "cannot find an IPv4 address for " + host);
}

sockaddr_in end_of(int socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  ask(socket, generic(address), &size);
  return address;
}

std::string dotted(const sockaddr_in& address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET, &address.sin_addr, text.data(), text.size());
}

}  // namespace

std::optional<Fd> try_listen_tcp(int port) {
  Fd listener = inet_socket(SOCK_STREAM);
  // A resumed job takes the port while the last one's connections linger.
  if (port != 0) set_option(listener.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  sockaddr_in address = resolve("0.0.0.0", port);
  if (bind(listener.get(), generic(address), sizeof address) == 0 &&
      listen(listener.get(), SOMAXCONN) == 0) {
    return listener;
  }
  if (errno != EADDRINUSE) throw_errno("cannot listen on port " + std::to_string(port));
  return std::nullopt;
}

std::optional<Fd> accept_tcp(int listener) {
  Fd connection(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!connection) return std::nullopt;
  tune(connection.get());
  return connection;
}

Fd connect_tcp(const std::string& host, int port, std::chrono::milliseconds timeout) {
  sockaddr_in address = resolve(host, port);
  Fd connection = inet_socket(SOCK_STREAM);
  tune(connection.get());
  int error = connect(connection.get(), generic(address), sizeof address) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    pollfd entry{connection.get(), POLLOUT, 0};
    socklen_t size = sizeof error;
    error = ETIMEDOUT;
    if (retry([&] { return poll(&entry, 1, static_cast<int>(timeout.count())); }) > 0) {
      getsockopt(connection.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
  }
  if (error != 0) {
    throw std::system_error(error, std::generic_category(),
                            "cannot connect to " + host + ":" + std::to_string(port));
  }
  return connection;
}

int local_port(int socket) { return ntohs(end_of(socket, getsockname).sin_port); }
std::string local_address(int socket) { return dotted(end_of(socket, getsockname)); }
std::string peer_address(int socket) { return dotted(end_of(socket, getpeername)); }

std::string address_toward(const std::string& host) {
  sockaddr_in address = resolve(host, 9);
  const Fd probe = inet_socket(SOCK_DGRAM);
  if (connect(probe.get(), generic(address), sizeof address) != 0) {
    throw_errno("there is no route to " + host);
  }
  return local_address(probe.get());
}

bool is_this_machine(const std::string& host) {
  const auto address = try_resolve(host, 0);
  return address && (is_loopback(dotted(*address)) || !interface_of(dotted(*address)).empty());
}

std::string interface_of(const std::string& host) {
  const auto address = try_resolve(host, 0);
  if (address && is_loopback(dotted(*address))) return "lo";
  ifaddrs* interfaces = nullptr;
  if (!address || getifaddrs(&interfaces) != 0) return {};
  std::string name;
  for (const ifaddrs* entry = interfaces; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if (reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr.s_addr ==
        address->sin_addr.s_addr) {
      name = entry->ifa_name;
    }
  }
  freeifaddrs(interfaces);
  return name;
}

}  // namespace oarlock::os

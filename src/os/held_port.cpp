#include "os/held_port.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <stdexcept>

#include "os/unix_socket.hpp"

namespace oarlock::os {

HeldPort::HeldPort(int number)
    : socket_(Fd::checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot make a socket")),
      number_(number) {
  const auto enable = [&](int option) {
    const int on = 1;
    setsockopt(socket_.get(), SOL_SOCKET, option, &on, sizeof on);
  };
  if (number != 0) {
    // Two holders of one port do not conflict, and their jobs would merge: claim a name as well.
    auto claim = try_listen("oarlock-port-" + std::to_string(number));
    if (!claim) {
      throw std::runtime_error("port " + std::to_string(number) + " belongs to another job");
    }
    claim_ = std::move(*claim);
    // The previous attempt's connections may linger on it.
    enable(SO_REUSEADDR);
  }
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(number);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(socket_.get(), generic, size) != 0 || getsockname(socket_.get(), generic, &size) != 0) {
    throw_errno(number != 0 ? "cannot take port " + std::to_string(number)
                            : "cannot find a free port");
  }
  // Only now, so that the bind above could not share a port with anything else.
  enable(SO_REUSEADDR);
  enable(SO_REUSEPORT);
  number_ = ntohs(address.sin_port);
}

}  // namespace oarlock::os

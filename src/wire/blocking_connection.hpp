#pragma once

#include <poll.h>

#include "os/unix_socket.hpp"
#include "wire/frame.hpp"

namespace oarlock::wire {

/// Frames for a process that has no event loop.
class BlockingConnection {
 public:
  explicit BlockingConnection(os::Fd socket) : socket_(std::move(socket)) {}

  /// False if the peer has gone.
  bool send(std::string_view header, std::string_view payload);
  /// Nothing once the peer has gone. `interrupted` runs when a signal arrives, and may throw.
  std::optional<Frame> receive(void (*interrupted)() = nullptr);
  /// The oldest descriptor that has arrived; an empty one if there is none.
  os::Fd take_descriptor();

 private:
  os::Fd socket_;
  FrameReader reader_;
  std::deque<os::Fd> descriptors_;
};

}  // namespace oarlock::wire

#include "wire/blocking_connection.hpp"

#include <array>

namespace oarlock::wire {

bool BlockingConnection::send(std::string_view header, std::string_view payload) {
  const std::string bytes = pack(header, payload);
  for (std::string_view rest = bytes; !rest.empty();) {
    const auto count = os::send_some(socket_.get(), rest, {});
    if (!count) return false;
    if (*count == 0) os::wait_until_ready(socket_.get(), POLLOUT);
    rest.remove_prefix(*count);
  }
  return true;
}

std::optional<Frame> BlockingConnection::receive(void (*interrupted)()) {
  // A signal may go to another thread, and then nothing would end the wait.
  constexpr int signal_check_ms = 200;
  std::array<char, 16384> block;
  while (true) {
    if (auto frame = reader_.next()) return frame;
    pollfd entry{socket_.get(), POLLIN, 0};
    if (poll(&entry, 1, interrupted != nullptr ? signal_check_ms : -1) <= 0) {
      if (interrupted != nullptr) interrupted();
      continue;
    }
    const auto count = os::receive_some(socket_.get(), block, descriptors_);
    if (!count) return std::nullopt;
    reader_.add({block.data(), *count});
  }
}

os::Fd BlockingConnection::take_descriptor() {
  if (descriptors_.empty()) return {};
  os::Fd oldest = std::move(descriptors_.front());
  descriptors_.pop_front();
  return oldest;
}

}  // namespace oarlock::wire

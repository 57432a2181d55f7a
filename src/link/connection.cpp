#include "link/connection.hpp"

#include <array>

#include "os/unix_socket.hpp"

namespace oarlock::link {

Connection::Connection(Loop& loop, os::Fd socket) : socket_(loop, std::move(socket)) {}

Connection::Connection(Loop& loop, std::unique_ptr<TlsSession> session, Seconds patience)
    : socket_(loop, os::Fd::duplicate(session->fd())),
      remote_(std::make_unique<Remote>(loop, std::move(session), patience)) {
  beat();
}

void Connection::beat() {
  constexpr Seconds interval{0.5};
  static const auto heartbeat = std::make_shared<const std::string>(wire::pack({}, {}));
  if (remote_->silence >= remote_->patience) {
    return fail(fmt::format("nothing came from it for {}", format_duration(remote_->patience)));
  }
  remote_->silence += interval;
  remote_->pulse.after(interval, [this] { beat(); });
  if (outgoing_.empty()) send(heartbeat);
}

void Connection::start(OnFrame on_frame, OnClose on_close) {
  on_frame_ = std::make_shared<OnFrame>(std::move(on_frame));
  on_close_ = std::move(on_close);
  await_input();
}

void Connection::await_input() {
  if (std::exchange(awaiting_input_, true)) return;
  socket_.when_readable([this] {
    awaiting_input_ = false;
    const auto alive = lifetime_.watch();
    read_once();
    if (!alive.expired() && on_frame_) await_input();
  });
}

bool Connection::read_once() {
  if (!on_frame_) return false;
  std::array<char, 131072> block;
  std::deque<os::Fd> unwanted;
  const auto count = remote_ ? remote_->session->receive_some(block)
                             : os::receive_some(socket_.fd(), block, unwanted);
  if (!count) {
    fail("the connection closed");
    return false;
  }
  if (remote_ && *count > 0) remote_->silence = {};
  reader_.add({block.data(), *count});
  const auto alive = lifetime_.watch();
  while (!alive.expired() && on_frame_) {
    std::optional<wire::Frame> frame;
    try {
      frame = reader_.next();
    } catch (const std::length_error& error) {
      fail(error.what());
      return false;
    }
    if (!frame) return *count > 0;
    if (frame->header.empty()) continue;
    const auto handler = on_frame_;
    (*handler)(std::move(*frame));
  }
  return false;
}

void Connection::drain() {
  while (read_once()) {
  }
}

void Connection::fail(const std::string& reason) {
  on_frame_.reset();
  if (const auto handler = std::exchange(on_close_, nullptr)) handler(reason);
}

void Connection::send(std::shared_ptr<const std::string> bytes, std::vector<os::Fd> descriptors) {
  outgoing_.push_back({std::move(bytes), std::move(descriptors)});
  if (outgoing_.size() == 1) flush();
}

void Connection::when_flushed(Handler handler) {
  if (outgoing_.empty()) return handler();
  outgoing_.back().when_sent.push_back(std::move(handler));
}

void Connection::finish_front() {
  const auto handlers = std::move(outgoing_.front().when_sent);
  outgoing_.pop_front();
  for (const auto& handler : handlers) handler();
}

void Connection::discard_unsent() {
  while (!outgoing_.empty()) finish_front();
}

void Connection::flush() {
  while (!outgoing_.empty()) {
    Outgoing& next = outgoing_.front();
    const auto rest = std::string_view(*next.bytes).substr(next.sent);
    const auto count = remote_ ? remote_->session->send_some(rest)
                               : os::send_some(socket_.fd(), rest, next.descriptors);
    // The reading side reports a peer that has gone, after all that it had sent.
    if (!count) return discard_unsent();
    if (*count == 0) return socket_.when_writable([this] { flush(); });
    next.descriptors.clear();
    next.sent += *count;
    if (next.sent == next.bytes->size()) finish_front();
  }
}

}  // namespace oarlock::link

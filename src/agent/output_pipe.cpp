#include "agent/output_pipe.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <array>

namespace oarlock::agent {
namespace {

constexpr Seconds partial_line_wait{0.1};
constexpr int most_waits = 10;
constexpr size_t longest_held_line = size_t{1} << 20;
constexpr int block_size = 65536;

}  // namespace

OutputPipe::OutputPipe(link::Loop& loop, os::Fd pipe, Sink sink,
                       std::function<bool()> writer_is_busy)
    : pipe_(std::in_place, loop, std::move(pipe)),
      line_timer_(loop),
      sink_(std::move(sink)),
      writer_is_busy_(std::move(writer_is_busy)) {
  await_input();
}

void OutputPipe::resume() {
  if (!std::exchange(paused_, false)) return;
  await_input();
  await_line_end();
}

void OutputPipe::await_input() {
  if (!pipe_ || paused_ || std::exchange(awaiting_input_, true)) return;
  pipe_->when_readable([this] {
    awaiting_input_ = false;
    read_lines();
    await_input();
    await_line_end();
  });
}

void OutputPipe::await_line_end() {
  if (held_.empty() || paused_ || line_timer_.pending()) return;
  line_timer_.after(partial_line_wait, [this] {
    // On a busy machine the writer may be waiting for a core with the line's end still to write,
    // or that may be in the pipe already. A progress bar's line is not about to end.
    const bool may_end =
        held_.find('\r') == held_.npos && ++waits_ < most_waits && writer_is_busy_();
    if (!read_lines() && !may_end) pass_on(held_.size());
    await_line_end();
  });
}

bool OutputPipe::read_lines() {
  if (!pipe_) return false;
  std::array<char, block_size> block;
  const auto count = os::retry([&] { return read(pipe_->fd(), block.data(), block.size()); });
  if (count < 0 && errno == EAGAIN) return false;
  const std::string_view fresh(block.data(), std::max<ssize_t>(count, 0));
  held_ += fresh;
  if (fresh.empty()) pipe_.reset();
  const auto last = fresh.rfind('\n');
  if (last != fresh.npos) {
    pass_on(held_.size() - (fresh.size() - last - 1));
  } else if (fresh.empty() || held_.size() >= longest_held_line) {
    pass_on(held_.size());
  }
  return last != fresh.npos;
}

void OutputPipe::pass_on(size_t size) {
  if (size == 0) return;
  line_timer_.cancel();
  waits_ = 0;
  paused_ = !sink_(std::string_view(held_).substr(0, size)) || paused_;
  held_ = held_.substr(size);
}

void OutputPipe::drain() {
  int unread = 0;
  if (pipe_) ioctl(pipe_->fd(), FIONREAD, &unread);
  // Counted first, since a descendant of the task may go on writing.
  for (; unread > 0; unread -= block_size) read_lines();
  pass_on(held_.size());
}

}  // namespace oarlock::agent

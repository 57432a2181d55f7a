#pragma once

#include "link/loop.hpp"

namespace oarlock::agent {

/// One output stream of one task. It passes on whole lines, and a partial one after a short wait:
/// print() writes a line and its end separately, and another task must not get in between.
class OutputPipe {
 public:
  /// Returns false to have the pipe pause, which in time blocks the task, until resume().
  using Sink = std::function<bool(std::string_view)>;

  OutputPipe(link::Loop& loop, os::Fd pipe, Sink sink, std::function<bool()> writer_is_busy);

  void resume();
  /// Passes on all that has been written so far, even while paused.
  void drain();

 private:
  void await_input();
  /// Returns whether a line ended.
  bool read_lines();
  void pass_on(size_t size);
  void await_line_end();

  std::optional<link::Watch> pipe_;
  link::Timer line_timer_;
  Sink sink_;
  std::function<bool()> writer_is_busy_;
  int waits_ = 0;
  std::string held_;
  bool paused_ = false;
  bool awaiting_input_ = false;
};

}  // namespace oarlock::agent

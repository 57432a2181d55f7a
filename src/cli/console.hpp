#pragma once

#include <array>

#include "cli/status_line.hpp"
#include "control/observer.hpp"
#include "link/loop.hpp"
#include "os/work_queue.hpp"
#include "store/line_merger.hpp"

namespace oarlock::cli {

/// Shows a job on standard output and error. A thread of its own does the writing, so that a
/// pager or a paused terminal cannot hold up recovery or Ctrl-C. The destructor waits for it.
class Console : public control::Observer {
 public:
  explicit Console(link::Loop& loop);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() override;

  void on_output(const Task& task, Stream stream, std::string_view bytes) override;
  void on_notice(const std::string& message) override;
  void when_caught_up(std::function<void()> callback) override;
  void on_phase(std::string_view name) override;
  void on_reports(const Task& task, std::span<const Report> reports) override;
  void on_checkpoint(const CheckpointRef& checkpoint) override;

 private:
  store::LineMerger& screen(Stream stream);
  void write(Stream stream, std::string text);
  void erase_status();
  void draw_status_soon();

  link::Loop& loop_;
  /// Whether both streams lead to the same place, where their lines must not run together either.
  bool one_screen_;
  std::array<store::LineMerger, 2> screens_;
  /// Only on a terminal.
  std::optional<StatusLine> status_;
  bool status_is_drawn_ = false;
  bool status_is_due_ = false;
  link::Timer status_timer_;
  os::WorkQueue writer_;
};

}  // namespace oarlock::cli

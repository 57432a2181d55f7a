#pragma once

#include <array>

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

  void on_output(const Task& task, Stream stream, std::string_view bytes,
                 std::function<void()> shown) override;
  void on_notice(const std::string& message) override;

 private:
  store::LineMerger& screen(Stream stream);
  void write(Stream stream, std::string text, std::function<void()> shown = {});

  link::Loop& loop_;
  /// Whether both streams lead to the same place, where their lines must not run together either.
  bool one_screen_;
  std::array<store::LineMerger, 2> screens_;
  os::WorkQueue writer_;
};

}  // namespace oarlock::cli

#pragma once

#include <stop_token>

#include "link/loop.hpp"
#include "os/work_queue.hpp"

namespace oarlock::link {

/// Runs blocking work, in order, on a thread that shares nothing with the loop but what the work
/// captures. The destructor asks the work to stop, and waits for it.
class Errands {
 public:
  using Work = std::function<void(const std::stop_token&)>;
  /// Runs on the loop, with what the work threw, if anything.
  using Then = std::function<void(std::optional<std::string> failure)>;

  /// `on_idle` runs whenever the last errand has ended, and may destroy this.
  explicit Errands(
      Loop& loop, Handler on_idle = [] {})
      : loop_(loop), on_idle_(std::move(on_idle)) {}
  Errands(const Errands&) = delete;
  Errands& operator=(const Errands&) = delete;
  ~Errands() { stop_.request_stop(); }

  void add(Work work, Then then = [](const auto&) {});
  bool busy() const { return unfinished_ > 0; }

 private:
  Loop& loop_;
  Handler on_idle_;
  int unfinished_ = 0;
  Lifetime lifetime_;
  std::stop_source stop_;
  os::WorkQueue queue_;
};

}  // namespace oarlock::link

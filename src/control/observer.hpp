#pragma once

#include <functional>

#include "model/messages.hpp"
#include "model/report.hpp"

namespace oarlock::control {

/// Whoever is watching the job: a terminal, or the program that owns it. No call may block.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void on_output(const Task& task, Stream stream, std::string_view bytes) = 0;
  virtual void on_notice(const std::string& message) = 0;
  /// Calls back, on the loop's thread, once all that it has been given is out of its hands.
  /// Tasks are slowed to that pace.
  virtual void when_caught_up(std::function<void()> callback) = 0;

  virtual void on_reserved() {}
  virtual void on_phase(std::string_view /*name*/) {}
  virtual void on_reports(const Task& /*task*/, std::span<const Report> /*reports*/) {}
  virtual void on_round(const Round& /*round*/) {}
  virtual void on_checkpoint(const CheckpointRef& /*checkpoint*/) {}
  virtual void on_run_ended(const Outcome& /*outcome*/) {}
};

}  // namespace oarlock::control

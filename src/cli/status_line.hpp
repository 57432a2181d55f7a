#pragma once

#include <deque>

#include "model/placement.hpp"
#include "model/report.hpp"

namespace oarlock::cli {

/// The one line that says how a job is doing: state, step, rate, last checkpoint and metrics.
class StatusLine {
 public:
  void set_phase(std::string_view name);
  void add_reports(const Task& task, std::span<const Report> reports);
  void set_checkpoint(const CheckpointInfo& info) { checkpoint_ = info.number; }

  /// ASCII alone, so that its width is its length.
  std::string text(size_t width) const;

 private:
  std::string phase_ = "reserving";
  /// The lowest rank that reports.
  std::optional<int> reporter_;
  /// When each recent step was reported.
  std::deque<std::pair<Time, int64_t>> steps_;
  std::vector<std::pair<std::string, double>> metrics_;
  std::optional<int64_t> checkpoint_;
};

}  // namespace oarlock::cli

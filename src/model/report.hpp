#pragma once

#include <functional>

#include "model/checkpoint.hpp"
#include "oarlock/value.hpp"

namespace oarlock {

constexpr int max_report_depth = 32;
constexpr size_t max_report_size = size_t{16} << 20;

struct Report {
  Time time;
  /// Its place among the task's reports, from 1. After a restart the count goes on from the
  /// checkpoint's.
  int64_t index = 0;
  Metrics values;
};

/// What a callback gets at once: one report from each of these ranks.
struct Round {
  std::vector<int> ranks;
  std::vector<Report> reports;
};

/// The report's own "step", if that is a whole number; else its index.
int64_t step_of(const Report& report);

/// Truth values count as 0 and 1.
std::optional<double> as_number(const Value& value);

/// Visits everything that is not a dict, with nested keys joined by '/'.
void for_each_metric(const Metrics& metrics,
                     const std::function<void(const std::string&, const Value&)>& visit);

/// A number that is not finite removes the score of that name.
void update_scores(Scores& scores, const Metrics& metrics);

}  // namespace oarlock

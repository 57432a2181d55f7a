#include "cli/status_line.hpp"

#include <algorithm>

namespace oarlock::cli {

void StatusLine::set_phase(std::string_view name) {
  phase_ = name;
  // Steps go back after a restart.
  if (steps_.size() > 1) steps_.erase(steps_.begin(), steps_.end() - 1);
}

void StatusLine::add_reports(const Task& task, std::span<const Report> reports) {
  constexpr Seconds rate_window{5};
  constexpr size_t most_metrics = 32;
  if (reports.empty() || task.id > reporter_.value_or(task.id)) return;
  const int64_t step = step_of(reports.back());
  if (std::exchange(reporter_, task.id) != task.id || steps_.empty() ||
      step < steps_.back().second) {
    steps_.clear();
  }
  steps_.emplace_back(reports.back().time, step);
  while (steps_.size() > 2 && steps_.back().first - steps_.front().first > rate_window) {
    steps_.pop_front();
  }
  for (const auto& report : reports.last(std::min(reports.size(), most_metrics))) {
    for_each_metric(report.values, [&](const std::string& name, const Value& value) {
      const auto number = as_number(value);
      if (!number || name == "step") return;
      const auto known = std::ranges::find(metrics_, name, &decltype(metrics_)::value_type::first);
      if (known != metrics_.end()) {
        known->second = *number;
      } else if (metrics_.size() < most_metrics) {
        metrics_.emplace_back(name, *number);
      }
    });
  }
}

std::string StatusLine::text(size_t width) const {
  std::string line = phase_;
  if (!steps_.empty()) {
    line += fmt::format(" | step {}", steps_.back().second);
    const double seconds = (steps_.back().first - steps_.front().first).count();
    const double rate = static_cast<double>(steps_.back().second - steps_.front().second) / seconds;
    if (seconds > 0) line += fmt::format(" | {:.{}f} steps/s", rate, rate < 1 ? 3 : 1);
  }
  if (checkpoint_) line += fmt::format(" | checkpoint {}", *checkpoint_);
  for (const auto& [name, number] : metrics_) {
    const std::string entry = fmt::format(" | {} {:.4g}", name, number);
    if (line.size() + entry.size() <= width) line += entry;
  }
  std::ranges::replace_if(
      line, [](char c) { return std::isprint(static_cast<unsigned char>(c)) == 0; }, '?');
  return line.substr(0, width);
}

}  // namespace oarlock::cli

#include "cli/text.hpp"

#include <fmt/chrono.h>

#include <algorithm>

namespace oarlock::cli {

std::string format_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      line += fmt::format("{:{}}  ", row[column], widths[column]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string format_time(Time time) {
  const auto seconds = static_cast<std::time_t>(time.time_since_epoch().count());
  std::tm local{};
  localtime_r(&seconds, &local);
  return fmt::format("{:%Y-%m-%d %H:%M:%S}", local);
}

std::string format_outcome(const store::JobFolder& job, const Outcome& outcome) {
  const bool preempted = outcome.state == JobState::preempted;
  std::string text = fmt::format("job {} {}{}", job.name(),
                                 preempted || outcome.state == JobState::cancelled ? "was " : "",
                                 name_of(outcome.state));
  if (outcome.restarts > 0) text += " after " + counted(outcome.restarts, "restart");
  if (preempted && outcome.latest_checkpoint) {
    text += fmt::format(", with {} as its newest checkpoint",
                        fs::path(*outcome.latest_checkpoint).filename().string());
  }
  if (!outcome.failure) return text;
  const std::string& task = outcome.failure->cause.task;
  return fmt::format("{}: {}Logs: {} (or `oarlock jobs logs {}{}`)", text,
                     describe(*outcome.failure), (job.path() / "logs").string(), job.name(),
                     task.empty() ? "" : "-" + task);
}

}  // namespace oarlock::cli

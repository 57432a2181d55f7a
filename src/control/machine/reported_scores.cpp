#include "control/machine/reported_scores.hpp"

#include <cmath>

namespace oarlock::control {
namespace {

/// Enough for a rank that is well ahead of the commit.
constexpr size_t most_entries = 4096;

}  // namespace

void ReportedScores::add(int rank, const Report& report, const std::string& metric) {
  OfRank& kept = ranks_[rank];
  kept.count = report.index;
  for_each_metric(report.values, [&](const std::string& name, const Value& value) {
    // A stage puts its name in front.
    if (!name.ends_with(metric)) return;
    kept.entries.push_back({report.index, name, as_number(value).value_or(NAN)});
    if (kept.entries.size() > most_entries) kept.entries.pop_front();
    reporters_.insert(rank);
  });
}

bool ReportedScores::may_yet_report(int rank, int64_t step) const {
  return reporters_.contains(rank) && ranks_.at(rank).count < step;
}

std::optional<double> ReportedScores::take_mean(const std::string& name, int64_t step,
                                                const std::map<int, SaveCall>& calls) {
  double sum = 0;
  int count = 0;
  for (auto& [rank, kept] : ranks_) {
    const int64_t until = calls.contains(rank) ? calls.at(rank).step : step;
    std::optional<double> last;
    for (; !kept.entries.empty() && kept.entries.front().index <= until; kept.entries.pop_front()) {
      if (kept.entries.front().name == name) last = kept.entries.front().value;
    }
    sum += last.value_or(0);
    count += last ? 1 : 0;
  }
  return count > 0 ? std::optional(sum / count) : std::nullopt;
}

void ReportedScores::score(CheckpointInfo& info, const std::map<int, SaveCall>& calls,
                           bool are_told, const std::optional<Best>& best) {
  const std::string prefix = info.stage.empty() ? "" : info.stage + "/";
  std::map<std::string, std::pair<double, int>> sums;
  for (const auto& [task, call] : calls) {
    for (const auto& [name, value] : call.scores) {
      const bool is_bare = are_told || name == "step";
      if (!is_bare && !name.starts_with(prefix)) continue;
      auto& [sum, count] = sums[is_bare ? name : name.substr(prefix.size())];
      sum += value;
      ++count;
    }
  }
  if (best) {
    const auto mean = take_mean(prefix + best->metric, info.step, calls);
    if (mean && !are_told) sums[best->metric] = {*mean, 1};
  }
  const auto [first, is_first] = reported_first_.try_emplace(info.stage);
  for (const auto& [name, total] : sums) {
    if (is_first) first->second.insert(name);
    const double mean = total.first / total.second;
    if (!std::isfinite(mean) || !info.scores.emplace(name, mean).second) continue;
    if (!are_told && !first->second.contains(name)) info.doubtful_scores.push_back(name);
  }
}

}  // namespace oarlock::control

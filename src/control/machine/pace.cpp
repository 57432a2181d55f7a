#include "control/machine/pace.hpp"

#include <algorithm>

namespace oarlock::control {
namespace {

constexpr int64_t reports_remembered = 32;
constexpr int64_t reports_needed = 16;
constexpr Seconds time_between_looks{2};
// Below this, scheduling alone sets ranks apart.
constexpr Seconds least_lag{0.005};
constexpr double least_lag_in_steps = 0.25;

Seconds median(std::vector<Seconds> lengths) {
  const auto middle = lengths.begin() + ((std::ssize(lengths) - 1) / 2);
  std::ranges::nth_element(lengths, middle);
  return *middle;
}

bool is_notable(Seconds lag, Seconds step) {
  return lag >= least_lag && lag >= step * least_lag_in_steps;
}

}  // namespace

void Pace::add(int rank, Time time) {
  Recent& recent = ranks_[rank];
  if (recent.count < reports_remembered) recent.times.push_back(time);
  recent.times[recent.count++ % reports_remembered] = time;
}

bool Pace::is_worth_a_look(Time now) {
  if (last_look_ && now - *last_look_ < time_between_looks) return false;
  last_look_ = now;
  return true;
}

Seconds Pace::Recent::usual_interval() const {
  std::vector<Seconds> intervals;
  for (int64_t index = count - std::ssize(times) + 1; index < count; ++index) {
    intervals.push_back(at(index) - at(index - 1));
  }
  return median(std::move(intervals));
}

std::optional<Straggler> Pace::straggler(const Placement& placement) const {
  const auto has_enough = [](const auto& entry) { return entry.second.count >= reports_needed; };
  if (ranks_.size() < 2 || !std::ranges::all_of(ranks_, has_enough)) return std::nullopt;
  const auto found = with_longer_steps(placement);
  return found ? found : always_last(placement);
}

// Ranks that do not wait for each other.
std::optional<Straggler> Pace::with_longer_steps(const Placement& placement) const {
  std::vector<std::pair<Seconds, int>> steps;
  // A chief may well report less often than the workers.
  for (const auto& [rank, recent] : ranks_) {
    if (!is_lead_role(placement.tasks[rank].role))
      steps.emplace_back(recent.usual_interval(), rank);
  }
  if (steps.size() < 2) return std::nullopt;
  std::ranges::sort(steps, std::greater{});
  const Seconds next = steps[1].first;
  if (!is_notable(steps[0].first - next, next)) return std::nullopt;
  return Straggler{placement.tasks[steps[0].second].name,
                   fmt::format("reports every {}, and every other rank at least every {}",
                               format_duration(steps[0].first), format_duration(next))};
}

// Ranks in step, which report before they wait. Only one host's clock can be trusted so closely.
std::optional<Straggler> Pace::always_last(const Placement& placement) const {
  std::map<int, std::vector<int>> ranks_of_host;
  for (const auto& [rank, recent] : ranks_)
    ranks_of_host[placement.tasks[rank].host].push_back(rank);
  for (const auto& [host, ranks] : ranks_of_host) {
    int64_t first = 0;
    int64_t end = INT64_MAX;
    for (const int rank : ranks) {
      const Recent& recent = ranks_.at(rank);
      first = std::max(first, recent.count - std::ssize(recent.times));
      end = std::min(end, recent.count);
    }
    if (ranks.size() < 2 || end - first < reports_needed) continue;
    const Seconds step = ranks_.at(ranks[0]).usual_interval();
    std::map<int, std::vector<Seconds>> lags;
    for (int64_t index = first; index < end; ++index) {
      std::vector<std::pair<Time, int>> arrivals;
      arrivals.reserve(ranks.size());
      for (const int rank : ranks) arrivals.emplace_back(ranks_.at(rank).at(index), rank);
      std::ranges::partial_sort(arrivals, arrivals.begin() + 2, std::greater{});
      const Seconds lag = arrivals[0].first - arrivals[1].first;
      // A lag of more than a step is that of a rank that is not in step, and started later.
      if (is_notable(lag, step) && lag < step) lags[arrivals[0].second].push_back(lag);
    }
    for (const auto& [rank, own] : lags) {
      if (std::ssize(own) * 5 < (end - first) * 4) continue;
      return Straggler{placement.tasks[rank].name,
                       fmt::format("reports {} after the host's other ranks, in steps of {}",
                                   format_duration(median(own)), format_duration(step))};
    }
  }
  return std::nullopt;
}

}  // namespace oarlock::control

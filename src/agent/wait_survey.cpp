#include "agent/wait_survey.hpp"

#include <algorithm>

namespace oarlock::agent {
namespace {

// Not a round number, with which a loop's own period might keep time.
constexpr Seconds wait_sample_interval{0.037};
constexpr int samples_per_verdict = 25;
// One long wait, such as for rank 0's evaluation, is not steady slowness.
constexpr int least_awaited_rounds = 15;
constexpr int least_awaited_percent = 20;
// Where ranks outnumber cores, somebody is always last.
constexpr int least_lead_over_others = 4;

}  // namespace

void WaitSurvey::start() {
  if (!timer_.pending()) timer_.after(wait_sample_interval, [this] { sample(); });
}

void WaitSurvey::sample() {
  start();
  for (const auto& [task, round] : look_().awaited) {
    Tally& tally = tallies_[task];
    ++tally.samples;
    tally.rounds += std::exchange(tally.last_round, round) != round ? 1 : 0;
  }
  if (++samples_ % samples_per_verdict != 0) return;
  const auto found = verdict();
  if (told_ && (!found || found->task != told_->task)) {
    uplink_.tell(TaskAwaited{attempt_, told_->task, 0});
    told_.reset();
  }
  if (found && (!told_ || std::abs(found->percent - told_->percent) >= 5)) {
    uplink_.tell(told_.emplace(*found));
  }
}

std::optional<TaskAwaited> WaitSurvey::verdict() const {
  for (const auto& [task, tally] : tallies_) {
    const auto percent = static_cast<int>(100 * tally.samples / samples_);
    if (percent < least_awaited_percent || tally.rounds < least_awaited_rounds) continue;
    const auto rivals = std::ranges::count_if(tallies_, [own = tally.samples](const auto& other) {
      return other.second.samples * least_lead_over_others > own;
    });
    if (rivals == 1) return TaskAwaited{attempt_, task, percent};
  }
  return std::nullopt;
}

}  // namespace oarlock::agent

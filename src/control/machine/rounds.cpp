#include "control/machine/rounds.hpp"

#include <algorithm>

namespace oarlock::control {
namespace {

constexpr Seconds first_round_patience{10};

}  // namespace

void Rounds::add_report(int rank, Report report, Time now) {
  Rank& calls = ranks_.at(rank);
  if (!patience_ends_) patience_ends_ = now + first_round_patience;
  // A rank that was left out joins at the round that is now due.
  if (++calls.reports > delivered_ && !mismatch_)
    calls.waiting.push_back({std::move(report), calls.saves});
}

void Rounds::add_save(int rank) { ++ranks_.at(rank).saves; }

void Rounds::add_return(int rank) { ranks_.at(rank).returned = true; }

std::optional<Round> Rounds::next(Time now) {
  if (patience_ends_ && now >= *patience_ends_) patient_ = false;
  if (!mismatch_) find_mismatch();
  const auto is_awaited = [&](const Rank& rank) {
    const bool left_out = rank.reports + rank.saves == 0 && (rank.returned || !patient_);
    return rank.waiting.empty() && !left_out;
  };
  if (mismatch_ || std::ranges::any_of(ranks_, is_awaited)) return std::nullopt;
  Round round;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    auto& waiting = ranks_[rank].waiting;
    if (waiting.empty()) continue;
    round.ranks.push_back(static_cast<int>(rank));
    round.reports.push_back(std::move(waiting.front().report));
    waiting.pop_front();
  }
  if (round.ranks.empty()) return std::nullopt;
  ++delivered_;
  patient_ = false;
  return round;
}

// Only the round that is due is judged, so that all before it are still delivered.
void Rounds::find_mismatch() {
  const Rank* reporter = nullptr;
  const Rank* saver = nullptr;
  const Rank* most_saves = nullptr;
  for (const auto& rank : ranks_) {
    if (!rank.waiting.empty()) reporter = &rank;
    if (!rank.waiting.empty() && rank.saves > 0) saver = &rank;
    if (most_saves == nullptr || rank.saves > most_saves->saves) most_saves = &rank;
  }
  for (const auto& rank : ranks_) {
    if (rank.reports + rank.saves == 0) continue;
    const bool has_no_more = rank.returned && rank.waiting.empty();
    if (has_no_more && reporter != nullptr) return blame(rank, *reporter);
    if (rank.saves == 0) continue;
    if (has_no_more && rank.saves < most_saves->saves) return blame(rank, *most_saves);
    if (saver == nullptr || rank.reports < delivered_) continue;
    const int64_t expected = saver->waiting.front().saves_before;
    if (rank.waiting.empty() ? rank.saves > expected
                             : rank.waiting.front().saves_before != expected) {
      return blame(rank, *saver);
    }
  }
}

void Rounds::blame(const Rank& one, const Rank& other) {
  const auto account = [&](const Rank& rank) {
    const int64_t saves = rank.waiting.empty() ? rank.saves : rank.waiting.front().saves_before;
    const int64_t reports = rank.reports - std::ssize(rank.waiting);
    const char* then = !rank.waiting.empty() ? " and then report()"
                       : rank.returned       ? " and then returned"
                                             : "";
    return fmt::format("rank {} made {} to report() and {} to save_checkpoint(){}",
                       &rank - ranks_.data(), counted(reports, "call"), saves, then);
  };
  mismatch_ = fmt::format(
      "the ranks' calls do not match: {}, but {}. Make the same calls on every rank, or pass "
      "lockstep=False",
      account(*std::min(&one, &other)), account(*std::max(&one, &other)));
}

}  // namespace oarlock::control

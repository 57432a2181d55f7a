#include "control/machine/rounds.hpp"

#include <algorithm>

namespace oarlock::control {
namespace {

constexpr Seconds first_round_patience{10};
// Reports never wait, so nothing else bounds what one rank piles up while another is silent.
constexpr size_t longest_lead = 1'000'000;

}  // namespace

void Rounds::add_report(int rank, Report report, Time now) {
  Rank& calls = note_call(rank);
  if (!patience_ends_) patience_ends_ = now + first_round_patience;
  // A rank that was left out joins at the round that is now due.
  if (++calls.reports > delivered_ && !mismatch_) {
    calls.waiting.push_back({std::move(report), calls.saves});
  }
  if (calls.waiting.size() > longest_lead && !mismatch_) {
    mismatch_ = fmt::format(
        "rank {} is a million calls to report() ahead of another rank. Make the same calls on "
        "every rank, or pass lockstep=False",
        rank);
  }
  calls.returned ? weigh_all() : weigh(rank);
}

void Rounds::add_save(int rank) {
  Rank& calls = note_call(rank);
  ++calls.saves;
  calls.returned ? weigh_all() : weigh(rank);
}

void Rounds::add_return(int rank) {
  if (std::exchange(ranks_.at(rank).returned, true)) return;
  if (callers_.contains(rank)) return weigh(rank);
  --unheard_;
}

Rounds::Rank& Rounds::note_call(int rank) {
  Rank& calls = ranks_.at(rank);
  if (callers_.insert(rank).second && !calls.returned) --unheard_;
  return calls;
}

std::optional<Round> Rounds::next(Time now) {
  if (patience_ends_ && now >= *patience_ends_) patient_ = false;
  if (!mismatch_) find_mismatch();
  if (mismatch_ || callers_.empty() || due_.reporters.size() < callers_.size() ||
      (patient_ && unheard_ > 0)) {
    return std::nullopt;
  }
  Round round;
  for (const int rank : callers_) {
    auto& waiting = ranks_[rank].waiting;
    round.ranks.push_back(rank);
    round.reports.push_back(std::move(waiting.front().report));
    waiting.pop_front();
  }
  ++delivered_;
  patient_ = false;
  weigh_all();
  return round;
}

void Rounds::weigh_all() {
  due_ = {};
  for (const int rank : callers_) weigh(rank);
}

void Rounds::weigh(int rank) {
  const Rank& calls = ranks_[rank];
  const bool reported = !calls.waiting.empty();
  const bool spent = calls.returned && !reported;
  if (reported) due_.reporters.insert(rank);
  if (spent) due_.spent = rank;
  if (calls.saves == 0) return;
  due_.in_all.most = std::max(due_.in_all.most, {calls.saves, rank});
  if (spent) due_.in_all.fewest = std::min(due_.in_all.fewest, {calls.saves, rank});
  if (calls.reports < delivered_) return;
  const std::pair before(reported ? calls.waiting.front().saves_before : calls.saves, rank);
  due_.before_report.most = std::max(due_.before_report.most, before);
  if (reported) due_.before_report.fewest = std::min(due_.before_report.fewest, before);
}

// Only the round that is due is judged, so that all before it are still delivered.
void Rounds::find_mismatch() {
  if (due_.spent && !due_.reporters.empty()) {
    return blame(ranks_[*due_.spent], ranks_[*due_.reporters.begin()]);
  }
  for (const auto& [fewest, most] : {due_.in_all, due_.before_report}) {
    if (fewest.first < most.first) return blame(ranks_[fewest.second], ranks_[most.second]);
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

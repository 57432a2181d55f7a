#include "collective/member.hpp"

#include <algorithm>

#include "collective/algorithms.hpp"

namespace oarlock::collective {
namespace {

using Clock = std::chrono::steady_clock;

// About what a sleep and a waking cost together.
constexpr std::chrono::microseconds longest_spin{50};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

Member::Member(Board board, int rank, std::vector<int> world_ranks)
    : board_(board), rank_(rank), world_ranks_(std::move(world_ranks)), sources_(size()) {}

void Member::run(Call call) {
  check(call, size());
  Progress progress{std::move(call)};
  while (!advance(progress, std::chrono::hours(1))) {
  }
}

bool Member::advance(Progress& progress, std::chrono::milliseconds patience) {
  while (!progress.finished) {
    if (left_) throw CollectiveError(failure_);
    if (progress.steps_taken > 0 && !await_round(progress, patience)) return false;
    if (progress.steps_taken == 1) compare_signatures(progress.call.signature);
    const uint32_t next = round_ + 1;
    progress.finished = !take({board_, progress.call, rank_, progress.steps_taken, next, sources_});
    if (progress.finished) break;
    if (progress.steps_taken++ == 0) board_.signature(rank_, next) = progress.call.signature;
    progress.deadline.reset();
    board_.post(rank_, round_ = next);
  }
  return true;
}

bool Member::spin() const {
  if (board_.is_complete(round_)) return true;
  if (board_.shape().crowded || board_.awaits_this_core(round_)) return false;
  const auto end = Clock::now() + longest_spin;
  do {
    for (int look = 0; look < 16; ++look) {
      if (board_.is_complete(round_)) return true;
      relax();
    }
  } while (Clock::now() < end);
  return false;
}

bool Member::await_round(Progress& progress, std::chrono::milliseconds patience) {
  if (!progress.deadline) {
    if (spin()) return true;
    // Longer would overflow the clock.
    constexpr std::chrono::milliseconds forever = std::chrono::years(100);
    progress.deadline = Clock::now() + std::min(progress.call.timeout, forever);
  }
  const auto nap = std::min<Clock::duration>(patience, *progress.deadline - Clock::now());
  if (nap.count() > 0) board_.sleep(round_, nap);
  if (board_.is_complete(round_)) return true;

  // The table of lost-peer errors knows these by their words.
  if (const auto gone = board_.deserter(round_)) {
    give_up("lost rank " + std::to_string(world_ranks_[*gone]) + ", which left the group before " +
            describe(progress.call.signature) + " was over");
  }
  if (Clock::now() < *progress.deadline) return false;
  const std::string late = absentees();
  if (late.empty()) return true;
  give_up("timed out after " + std::to_string(progress.call.timeout.count()) + " ms waiting for " +
          late + " in " + describe(progress.call.signature));
}

std::string Member::absentees() const {
  std::string names;
  for (int rank = 0; rank < size(); ++rank) {
    if (board_.has_posted(rank, round_)) continue;
    names.append(names.empty() ? "rank " : ", rank ").append(std::to_string(world_ranks_[rank]));
  }
  return names;
}

// If any two differ, every rank differs from some other, so all stop at the same round.
void Member::compare_signatures(const Signature& own) const {
  for (int peer = 0; peer < size(); ++peer) {
    const Signature& theirs = board_.signature(peer, round_);
    if (theirs == own) continue;
    throw CollectiveError("oarlock collective: mismatched calls: rank " +
                          std::to_string(world_ranks_[rank_]) + " called " + describe(own) +
                          ", but rank " + std::to_string(world_ranks_[peer]) + " called " +
                          describe(theirs));
  }
}

void Member::give_up(const std::string& reason) {
  failure_ = "oarlock collective: " + reason;
  leave();
  throw CollectiveError(failure_);
}

void Member::leave() {
  left_ = true;
  board_.mark_gone(rank_);
}

}  // namespace oarlock::collective

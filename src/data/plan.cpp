#include "data/plan.hpp"

#include <algorithm>

namespace oarlock::data {
namespace {

uint64_t rows_of_step(uint64_t left, Share share, Batching batching) {
  const uint64_t full = batching.size * share.ranks;
  if (batching.drop_last) return left >= full ? full : 0;
  if (!share.even) return std::min(left, full);
  if (left < share.ranks) return 0;
  if (left <= full) return left;
  if (left - full >= share.ranks) return full;
  // A full step would leave too few rows to go round.
  return batching.size == 1 ? left : (left + 1) / 2;
}

}  // namespace

Step next_step(uint64_t rows_left, Share share, Batching batching) {
  const uint64_t total = rows_of_step(rows_left, share, batching);
  const uint64_t each = total / share.ranks;
  const uint64_t extra = total % share.ranks;
  return {total, share.rank * each + std::min(share.rank, extra),
          each + (share.rank < extra ? 1 : 0)};
}

uint64_t count_batches(uint64_t rows_left, Share share, Batching batching) {
  const uint64_t full = batching.size * share.ranks;
  // All but the last two steps are full.
  uint64_t count = std::max<uint64_t>(rows_left / full, 1) - 1;
  rows_left -= count * full;
  for (Step step; (step = next_step(rows_left, share, batching)).count > 0; ++count) {
    rows_left -= step.total;
  }
  return count;
}

}  // namespace oarlock::data

#pragma once

#include "collective/board.hpp"

namespace oarlock::collective {

/// What one rank does between two rounds of a call.
struct Step {
  const Board& board;
  const Call& call;
  int rank;
  /// From 0 in each call. All but the first may read the round before `round`.
  size_t index;
  uint32_t round;
  /// Room for a pointer for each rank.
  std::span<const std::byte*> sources;
};

/// Returns whether the call needs `step.round` posted; if not, it is over. The first step always
/// does, so that the ranks compare signatures, and it writes nothing of the caller's.
bool take(const Step& step);

}  // namespace oarlock::collective

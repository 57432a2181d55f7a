#pragma once

#include <atomic>
#include <cstdint>

namespace oarlock::wire {

/// Memory that a task shares with the agent, behind should_stop().
///
/// A task counts its call and then reads `stop_at`; the agent stores `undecided` and then reads
/// the count. Both are sequentially consistent, so a call that the agent did not count waits for
/// the decision, and one more than the highest count is a call that no rank has got past.
struct alignas(64) StopGate {
  static constexpr uint64_t never = 0;
  static constexpr uint64_t undecided = UINT64_MAX;

  std::atomic<uint64_t> calls;
  std::atomic<uint64_t> stop_at;
};

}  // namespace oarlock::wire

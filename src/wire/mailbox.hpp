#pragma once

#include <array>
#include <atomic>
#include <string>
#include <string_view>

namespace oarlock::wire {

/// Memory that one thread of a task shares with the agent. A report is a copy into this ring and
/// no system call, and the agent can still read it after the task has died. All zeros is the
/// empty state.
class Mailbox {
 public:
  /// For the task. False if there is no room.
  bool put(std::string_view record);
  /// For the task, after put(): whether the agent has stopped looking, and must be woken.
  bool needs_waking() { return agent_is_looking_ == 0 && agent_is_looking_.exchange(1) == 0; }

  /// For the agent: every whole record that is waiting.
  std::string take();
  /// For the agent. False if a record slipped in, so that it must look again.
  bool stop_looking();

 private:
  static constexpr size_t capacity = size_t{256} << 10;

  std::atomic<uint32_t> agent_is_looking_;
  alignas(64) std::atomic<uint64_t> written_;
  alignas(64) std::atomic<uint64_t> taken_;
  alignas(64) std::array<char, capacity> ring_;
};

}  // namespace oarlock::wire

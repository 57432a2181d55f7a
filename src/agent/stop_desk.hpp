#pragma once

#include "agent/caller.hpp"
#include "wire/stop_gate.hpp"

namespace oarlock::agent {

/// Decides, as the controller says, what should_stop() returns in each of the host's tasks.
class StopDesk {
 public:
  explicit StopDesk(std::span<const Task> tasks);

  const os::Fd& memory() const { return memory_; }
  size_t gate_of(const Task& task) const;

  /// Holds up the ranks' further calls, and returns the most that any has begun.
  uint64_t count_calls();
  /// Lets them go on. Unless `call` is zero, that is the first to return true.
  void stop_at(uint64_t call);
  /// For an attempt that ends before the decision has come.
  void release();
  void stop_evaluators();
  /// Answers once there is a decision.
  void serve(Caller& caller);

 private:
  wire::StopGate& gate(size_t index) const;
  void set_gates(Duty duty, uint64_t stop_at);

  std::span<const Task> tasks_;
  os::Fd memory_;
  os::Mapping mapping_;
  bool undecided_ = false;
  std::vector<link::Handler> waiting_;
};

}  // namespace oarlock::agent

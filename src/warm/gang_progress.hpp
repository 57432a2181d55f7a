#pragma once

#include <atomic>
#include <string>

namespace oarlock::warm {

/// What the tasks of an attempt on this host have done that starting again would spoil. The warm
/// interpreter makes it, in memory that it shares with all of them.
class GangProgress {
 public:
  enum class Step : char { task_ended, input_used };

  GangProgress();
  /// Called in a new task. `attempt` names its job's agent and its attempt.
  void join(const std::string& attempt);
  void note(Step step) { marks_[static_cast<size_t>(step)] = attempt_; }
  bool has(Step step) const { return marks_[static_cast<size_t>(step)] == attempt_; }

 private:
  /// For each step, the last attempt that took it.
  std::atomic<size_t>* marks_;
  size_t attempt_ = 0;
};

}  // namespace oarlock::warm

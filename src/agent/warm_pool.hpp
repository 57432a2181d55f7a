#pragma once

#include "agent/warm_interpreter.hpp"

namespace oarlock::agent {

/// An agent's warm interpreters, one for each way in which its tasks start. It outlives the job if
/// the agent does.
class WarmPool {
 public:
  explicit WarmPool(link::Loop& loop) : loop_(loop) {}

  /// The one for this command, whose last `argument_count` words may differ between its uses.
  WarmInterpreter& interpreter(const os::Command& command, size_t argument_count);
  /// Keeps only those that the job used.
  void end_job();

  std::set<pid_t> pids() const;
  void on_reaped(pid_t pid);

 private:
  using Key = std::vector<std::string>;

  link::Loop& loop_;
  std::map<Key, WarmInterpreter> interpreters_;
  std::set<Key> used_;
};

}  // namespace oarlock::agent

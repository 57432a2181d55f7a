#pragma once

#include <unordered_map>

#include "agent/task_process.hpp"

namespace oarlock::agent {

/// Kills a task whose processes hold more private memory than its limit.
///
/// It samples, and uses no cgroup: a cgroup charges shared pages to whoever touches them first, so
/// the checkpoint buffers, which the limit leaves out, would count against the task.
class MemoryWatch {
 public:
  MemoryWatch(link::Loop& loop, const std::unordered_map<pid_t, TaskProcess*>& running);

 private:
  void sample();

  const std::unordered_map<pid_t, TaskProcess*>& running_;
  link::Timer timer_;
};

}  // namespace oarlock::agent

#include "agent/memory_watch.hpp"

#include <csignal>

#include "os/process_tree.hpp"

namespace oarlock::agent {
namespace {

constexpr Seconds sampling_interval{0.2};

uint64_t private_memory(const TaskProcess& task, std::span<const pid_t> tree, uint64_t limit) {
  const uint64_t inherited = task.inherited_memory();
  const auto beyond_inherited = [&](pid_t pid) {
    return pid == task.pid() ? std::max(os::anonymous_memory(pid), inherited) - inherited
                             : os::anonymous_memory(pid);
  };
  uint64_t total = 0;
  for (const pid_t pid : tree) total += beyond_inherited(pid);
  if (total <= limit || tree.size() == 1) return total;
  // That counted pages once for each fork that shares them. This does not, but walks page tables.
  total = 0;
  for (const pid_t pid : tree) {
    if (inherited == 0) {
      total += os::memory_figure(pid, "smaps_rollup", "Pss_Anon:");
    } else {
      total += pid == task.pid() ? beyond_inherited(pid)
                                 : os::memory_figure(pid, "smaps_rollup", "Private_Dirty:");
    }
  }
  return total;
}

}  // namespace

MemoryWatch::MemoryWatch(link::Loop& loop, const std::unordered_map<pid_t, TaskProcess*>& running)
    : running_(running), timer_(loop) {
  timer_.after(sampling_interval, [this] { sample(); });
}

void MemoryWatch::sample() {
  std::map<TaskProcess*, std::vector<pid_t>> trees;
  for (const auto& process : os::descendants({})) {
    // An orphan is no longer below its task, but is still in its session.
    const auto owner =
        running_.find(running_.contains(process.root) ? process.root : process.session);
    if (owner != running_.end() && owner->second->task().resources.memory_is_limit) {
      trees[owner->second].push_back(process.pid);
    }
  }
  for (const auto& [task, tree] : trees) {
    const uint64_t limit = task->task().resources.memory;
    uint64_t used = private_memory(*task, tree, limit);
    // The processes are read one by one. If some exit meanwhile, their share of a page is counted
    // again in those that are left.
    if (used > limit && tree.size() > 1) used = private_memory(*task, tree, limit);
    if (used <= limit) continue;
    task->on_over_limit(used);
    kill(task->pid(), SIGKILL);
    for (const pid_t pid : tree) kill(pid, SIGKILL);
  }
  timer_.after(sampling_interval, [this] { sample(); });
}

}  // namespace oarlock::agent

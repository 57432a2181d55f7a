#include "agent/stop_desk.hpp"

#include <algorithm>

namespace oarlock::agent {

StopDesk::StopDesk(std::span<const Task> tasks)
    : tasks_(tasks),
      memory_(os::make_shared_memory("oarlock-stop", tasks.size() * sizeof(wire::StopGate))),
      mapping_(os::Mapping::shared(memory_.get(), tasks.size() * sizeof(wire::StopGate))) {}

size_t StopDesk::gate_of(const Task& task) const {
  return std::ranges::lower_bound(tasks_, task.id, {}, &Task::id) - tasks_.begin();
}

wire::StopGate& StopDesk::gate(size_t index) const {
  return reinterpret_cast<wire::StopGate*>(mapping_.bytes().data())[index];
}

void StopDesk::set_gates(Duty duty, uint64_t stop_at) {
  for (size_t index = 0; index < tasks_.size(); ++index) {
    if (tasks_[index].duty == duty) gate(index).stop_at = stop_at;
  }
}

uint64_t StopDesk::count_calls() {
  undecided_ = true;
  set_gates(Duty::ranked, wire::StopGate::undecided);
  uint64_t most = 0;
  for (size_t index = 0; index < tasks_.size(); ++index) {
    if (tasks_[index].duty == Duty::ranked) most = std::max<uint64_t>(most, gate(index).calls);
  }
  return most;
}

void StopDesk::stop_at(uint64_t call) {
  undecided_ = false;
  set_gates(Duty::ranked, call);
  if (call != wire::StopGate::never) stop_evaluators();
  for (const auto& answer : std::exchange(waiting_, {})) answer();
}

// Ranks that saw true at different calls could each save a part of another step.
void StopDesk::release() {
  if (undecided_) stop_at(wire::StopGate::never);
}

void StopDesk::stop_evaluators() { set_gates(Duty::evaluator, 1); }

void StopDesk::serve(Caller& caller) {
  const auto answer = caller.lifetime.guard([&caller] { caller.channel.tell(wire::Done{}); });
  if (!undecided_) return answer();
  waiting_.emplace_back(answer);
}

}  // namespace oarlock::agent

#include "agent/group_desk.hpp"

#include "os/machine.hpp"

namespace oarlock::agent {

GroupDesk::GroupDesk(link::Loop& loop, Uplink& uplink, const Prepare& plan)
    : ranked_tasks_(static_cast<int>(std::ranges::count(plan.tasks, Duty::ranked, &Task::duty))),
      survey_(loop, uplink, plan.attempt, [this] { return waits(); }) {}

std::shared_ptr<GroupDesk::Group> GroupDesk::make_group(const wire::JoinGroup& request) const {
  const auto group = std::make_shared<Group>();
  group->shape = {request.size, std::max(request.size, ranked_tasks_) > os::usable_cores()};
  group->memory = os::make_shared_memory("oarlock-collective", group->shape.total_bytes());
  group->mapping = os::Mapping::shared(group->memory.get(), group->shape.total_bytes());
  if (request.name == wire::world_group) {
    for (const int rank : ended_ranks_) group->board().mark_gone(rank);
  }
  return group;
}

void GroupDesk::serve(Caller& caller, const wire::JoinGroup& request) {
  if (request.rank < 0 || request.rank >= request.size || request.size > max_tasks_per_host) {
    return caller.channel.fail("it asked for a place that no group has");
  }
  if (!forming_.contains(request.name)) forming_[request.name] = make_group(request);
  const auto group = forming_.at(request.name);
  if (group->shape.size != request.size) {
    return caller.channel.fail("its group's members disagree on their number");
  }
  seats_.push_back({&caller, group, request.rank});
  auto passed = copy_to_pass(group->memory);
  if (++group->joined == request.size) {
    forming_.erase(request.name);
    group->memory.reset();
    if (request.size > 1) survey_.start();
  }
  caller.channel.tell(wire::GroupJoined{group->shape.crowded}, {}, std::move(passed));
}

// Members are never more than one round apart.
Waits GroupDesk::waits() const {
  std::map<const Group*, std::map<uint32_t, std::vector<int>>> tasks_by_round;
  for (const auto& seat : seats_) {
    tasks_by_round[seat.group.get()][seat.group->board().last_posted(seat.rank)].push_back(
        seat.caller->task->task().id);
  }
  Waits waits;
  for (const auto& [group, by_round] : tasks_by_round) {
    if (by_round.size() != 2) continue;
    const auto& [round, behind] = *by_round.begin();
    const auto& ahead = by_round.rbegin()->second;
    waits.waiting.insert(ahead.begin(), ahead.end());
    if (behind.size() == 1) waits.awaited[behind[0]] = round;
  }
  return waits;
}

void GroupDesk::vacate(const std::function<bool(const Caller&)>& has_gone) {
  std::erase_if(seats_, [&](const Seat& seat) {
    if (!has_gone(*seat.caller)) return false;
    seat.group->board().mark_gone(seat.rank);
    return true;
  });
}

void GroupDesk::on_caller_gone(const Caller& caller) {
  vacate([&](const Caller& seated) { return &seated == &caller; });
}

void GroupDesk::on_task_ended(const TaskProcess& task) {
  vacate([&](const Caller& seated) { return seated.task == &task; });
  // The group of all ranks cannot form without this one, if it has not joined by now.
  const int rank = task.task().rank;
  if (rank < 0) return;
  ended_ranks_.push_back(rank);
  if (const auto world = forming_.find(wire::world_group); world != forming_.end()) {
    world->second->board().mark_gone(rank);
  }
}

}  // namespace oarlock::agent

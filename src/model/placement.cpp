#include "model/placement.hpp"

#include <algorithm>

namespace oarlock {

Placement place(const JobSpec& spec, std::vector<Allocation> allocations) {
  const auto precedence = [&](const Slot& slot) {
    const Role& role = spec.roles.at(slot.role);
    return std::tuple(role.duty, slot.role);
  };
  for (auto& allocation : allocations) std::ranges::stable_sort(allocation.slots, {}, precedence);
  std::erase_if(allocations, [](const auto& allocation) { return allocation.slots.empty(); });
  std::ranges::stable_sort(allocations, {}, [&](const Allocation& allocation) {
    const Role& role = spec.roles[allocation.slots[0].role];
    return std::tuple(role.duty != Duty::ranked, !is_lead_role(role.name));
  });

  Placement placement;
  for (const auto& allocation : allocations) {
    placement.hosts.push_back({allocation.agent, allocation.host, {}});
  }
  std::vector<int> next_index(spec.roles.size());
  for (const Duty duty : {Duty::ranked, Duty::service, Duty::evaluator}) {
    for (size_t host = 0; host < allocations.size(); ++host) {
      auto& local_tasks = placement.hosts[host].tasks;
      for (const auto& slot : allocations[host].slots) {
        const Role& role = spec.roles[slot.role];
        if (role.duty != duty) continue;
        Task task{.id = static_cast<int>(placement.tasks.size()),
                  .name = fmt::format("{}-{}", role.name, next_index[slot.role]),
                  .role = role.name,
                  .index = next_index[slot.role]++,
                  .duty = duty,
                  .host = static_cast<int>(host),
                  .resources = role.resources,
                  .gpus = slot.gpus};
        if (duty == Duty::ranked) {
          task.rank = placement.world_size++;
          task.local_rank = static_cast<int>(local_tasks.size());
          placement.ranked_hosts = task.host + 1;
        }
        local_tasks.push_back(task.id);
        placement.tasks.push_back(std::move(task));
      }
    }
  }
  return placement;
}

}  // namespace oarlock

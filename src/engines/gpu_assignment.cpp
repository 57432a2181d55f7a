#include "engines/gpu_assignment.hpp"

#include <algorithm>

namespace oarlock::engines {

std::vector<Slot> all_slots(const JobSpec& spec) {
  std::vector<Slot> slots;
  for (size_t role = 0; role < spec.roles.size(); ++role) {
    slots.insert(slots.end(), spec.roles[role].count, {.role = static_cast<int>(role)});
  }
  return slots;
}

std::optional<std::vector<Slot>> assign_gpus(const JobSpec& spec, std::vector<Slot> slots,
                                             FreeGpus free) {
  constexpr double rounding = 1e-6;
  for (auto& slot : slots) {
    const double wanted = spec.roles[slot.role].resources.gpus;
    const double share = std::min(wanted, 1.0);
    while (static_cast<double>(slot.gpus.size()) < wanted) {
      const auto found = std::ranges::find_if(
          free, [&](const auto& gpu) { return gpu.second + rounding >= share; });
      if (found == free.end()) return std::nullopt;
      found->second -= share;
      slot.gpus.push_back(found->first);
    }
  }
  return slots;
}

std::vector<Slot> assign_idle_gpus(const JobSpec& spec, const std::vector<Slot>& slots,
                                   const std::vector<std::string>& devices, std::string_view host) {
  FreeGpus free;
  for (const auto& device : devices) free.emplace_back(device, 1.0);
  if (auto assigned = assign_gpus(spec, slots, std::move(free))) return std::move(*assigned);
  double wanted = 0;
  for (const auto& slot : slots) wanted += spec.roles[slot.role].resources.gpus;
  refuse("the job's tasks need {:g} GPU{} in all, which do not fit on the {} that {} offers",
         wanted, wanted == 1 ? "" : "s", devices.size(), host);
}

}  // namespace oarlock::engines

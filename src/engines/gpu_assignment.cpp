#include "engines/gpu_assignment.hpp"

#include <algorithm>
#include <cmath>

namespace oarlock::engines {

std::optional<std::vector<Slot>> assign_gpus(const JobSpec& spec, FreeGpus free) {
  constexpr double rounding = 1e-6;
  std::vector<Slot> slots;
  for (size_t role = 0; role < spec.roles.size(); ++role) {
    const double wanted = spec.roles[role].resources.gpus;
    const double share = std::min(wanted, 1.0);
    for (int index = 0; index < spec.roles[role].count; ++index) {
      Slot& slot = slots.emplace_back(Slot{.role = static_cast<int>(role)});
      while (static_cast<double>(slot.gpus.size()) < wanted) {
        const auto found = std::ranges::find_if(
            free, [&](const auto& gpu) { return gpu.second + rounding >= share; });
        if (found == free.end()) return std::nullopt;
        found->second -= share;
        slot.gpus.push_back(found->first);
      }
    }
  }
  return slots;
}

std::vector<Slot> assign_all_gpus(const JobSpec& spec, const std::vector<std::string>& devices) {
  FreeGpus free;
  for (const auto& device : devices) free.emplace_back(device, 1.0);
  if (auto slots = assign_gpus(spec, std::move(free))) return std::move(*slots);
  double wanted = 0;
  for (const auto& role : spec.roles) wanted += role.count * role.resources.gpus;
  refuse(
      "the job's tasks need {} GPU{} in all, which do not fit on the {} that this machine offers",
      wanted, wanted == 1 ? "" : "s", devices.size());
}

}  // namespace oarlock::engines

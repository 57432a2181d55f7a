#include <algorithm>

#include "frameworks/environment.hpp"

namespace oarlock::frameworks {

// JAX has no variable for the number of processes, so a bare initialize() needs a launcher that it
// recognises. Open MPI's is the one that it tries first, ahead of an enclosing Slurm job.
void HostEnvironment::add_jax(const Task& task, Variables& variables) const {
  using std::to_string;
  variables.insert({
      {"JAX_COORDINATOR_ADDRESS", fmt::format("{}:{}", gang_.master_address, gang_.master_port)},
      {"OMPI_MCA_orte_hnp_uri", ""},
      {"OMPI_COMM_WORLD_SIZE", to_string(gang_.world_size)},
      {"OMPI_COMM_WORLD_RANK", to_string(task.rank)},
      {"OMPI_COMM_WORLD_LOCAL_RANK", to_string(task.local_rank)},
  });
  // Left to itself, JAX takes the one visible GPU whose number is the local rank.
  const auto& visible = visible_gpus(task);
  std::vector<std::string> numbers;
  numbers.reserve(task.gpus.size());
  for (const auto& gpu : task.gpus) {
    numbers.push_back(to_string(std::ranges::find(visible, gpu) - visible.begin()));
  }
  if (!numbers.empty()) variables["JAX_LOCAL_DEVICE_IDS"] = join(numbers, ",");
}

}  // namespace oarlock::frameworks

#include "spec/slurm.hpp"

#include <algorithm>

namespace oarlock {

std::string first_slurm_host(std::string_view list) {
  std::string host;
  while (!list.empty() && list[0] != ',') {
    if (list[0] != '[') {
      host += list[0];
      list.remove_prefix(1);
      continue;
    }
    const auto range = list.substr(1, list.find(']') - 1);
    host += range.substr(0, range.find_first_of(",-"));
    list.remove_prefix(std::min(range.size() + 2, list.size()));
  }
  return host;
}

std::vector<Setting> slurm_defaults(const std::map<std::string, std::string>& environment,
                                    std::span<const Setting> given) {
  const auto variable = [&](const char* name) {
    return environment.contains(name) ? environment.at(name) : "";
  };
  const auto chosen = [&](std::string_view option) {
    const auto found = std::ranges::find(given.rbegin(), given.rend(), option, &Setting::option);
    return found != given.rend() ? found->value : "";
  };
  const std::string tasks = variable("SLURM_STEP_NUM_TASKS");
  // A batch script has no step. An interactive shell, or a task of an Oarlock job, is only one of
  // its step's.
  const bool is_step = !tasks.empty() && tasks != "1" && variable("SLURM_PTY_PORT").empty() &&
                       variable("OARLOCK_JOB").empty();
  const std::string nodes = chosen("nnodes");
  const bool spans_step = nodes.empty() || nodes == tasks || nodes.ends_with(":" + tasks);
  if (!is_step || !spans_step || !chosen("standalone").empty() ||
      lower_case(chosen("engine")) == "ray") {
    return {};
  }

  std::vector<Setting> defaults{{"nnodes", tasks}, {"node-rank", variable("SLURM_PROCID")}};
  if (!chosen("rdzv-endpoint").empty() || !chosen("master-addr").empty()) return defaults;
  // Below the range that the kernel hands out, and different for jobs that share a node.
  const auto number = [&](const char* name) {
    return std::strtoull(variable(name).c_str(), nullptr, 10);
  };
  defaults.push_back({"master-addr", first_slurm_host(variable("SLURM_STEP_NODELIST"))});
  defaults.push_back(
      {"master-port",
       std::to_string(20000 + (((number("SLURM_JOB_ID") * 7) + number("SLURM_STEP_ID")) % 9000))});
  return defaults;
}

}  // namespace oarlock

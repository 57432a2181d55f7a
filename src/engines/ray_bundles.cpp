#include "engines/ray_bundles.hpp"

#include <algorithm>

namespace oarlock::engines {
namespace {

double amount_in(const wire::Bundle& bundle, const std::string& name) {
  return bundle.contains(name) ? bundle.at(name) : 0;
}

/// The amounts in `bundle` of the resources that `wanted` names.
std::string amounts(const wire::Bundle& bundle, const wire::Bundle& wanted) {
  std::vector<std::string> parts;
  for (const auto& [name, unused] : wanted) {
    const double amount = amount_in(bundle, name);
    parts.push_back(name == "memory" ? format_bytes(static_cast<uint64_t>(amount)) + " of memory"
                                     : fmt::format("{:g} {}", amount, name));
  }
  return join(parts, " and ");
}

}  // namespace

wire::Bundle bundle_for(const Resources& resources) {
  wire::Bundle bundle = resources.custom;
  bundle["CPU"] = resources.cpus;
  bundle["GPU"] = resources.gpus;
  bundle["memory"] = static_cast<double>(resources.memory);
  std::erase_if(bundle, [](const auto& entry) { return entry.second == 0; });
  return bundle;
}

int workers_that_fit(const JobSpec& spec, const wire::GroupPending& cluster) {
  wire::Bundle free = cluster.free;
  wire::Bundle worker;
  for (const auto& role : spec.roles) {
    const auto bundle = bundle_for(role.resources);
    if (role.name == "worker") {
      worker = bundle;
    } else {
      for (const auto& [name, amount] : bundle) free[name] -= amount * role.count;
    }
  }
  const auto fitting = [&](const wire::Bundle& room) {
    // Ray's own precision, so that 1 CPU holds ten tasks of 0.1.
    constexpr double rounding = 0.00005;
    double count = max_tasks_per_job;
    for (const auto& [name, amount] : worker) {
      count = std::clamp((amount_in(room, name) + rounding) / amount, 0.0, count);
    }
    return static_cast<int64_t>(count);
  };
  int64_t on_nodes = 0;
  for (const auto& node : cluster.nodes) on_nodes += fitting(node);
  return static_cast<int>(std::min(on_nodes, fitting(free)));
}

std::string explain_wait(const JobSpec& spec, const wire::GroupPending& cluster) {
  wire::Bundle wanted;
  wire::Bundle total;
  wire::Bundle largest;
  for (const auto& node : cluster.nodes) {
    for (const auto& [name, amount] : node) {
      total[name] += amount;
      largest[name] = std::max(largest[name], amount);
    }
  }
  std::string misfit;
  for (const auto& role : spec.roles) {
    const auto bundle = bundle_for(role.resources);
    for (const auto& [name, amount] : bundle) wanted[name] += amount * role.count;
    const auto fits = [&](const wire::Bundle& node) {
      return std::ranges::all_of(
          bundle, [&](const auto& need) { return amount_in(node, need.first) >= need.second; });
    };
    if (misfit.empty() && std::ranges::none_of(cluster.nodes, fits)) {
      misfit =
          fmt::format("; each {} task needs {} on one node, and no node has that (the most is {})",
                      role.name, amounts(bundle, bundle), amounts(largest, bundle));
    }
  }
  return fmt::format("the job asks for {}, and the cluster has {} on {}, with {} free{}",
                     amounts(wanted, wanted), amounts(total, wanted),
                     counted(cluster.nodes.size(), "node"), amounts(cluster.free, wanted), misfit);
}

}  // namespace oarlock::engines

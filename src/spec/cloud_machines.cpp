#include <algorithm>
#include <array>
#include <cmath>

#include "spec/draft.hpp"

namespace oarlock {
namespace {

struct LegacyMachine {
  std::string_view name;
  std::string_view machine;
  int gpus = 0;
};

constexpr auto legacy_machines = std::to_array<LegacyMachine>({
    {"standard", "n1-standard-4"},
    {"large-model", "n1-highmem-8"},
    {"complex-model-s", "n1-highcpu-8"},
    {"complex-model-m", "n1-highcpu-16"},
    {"complex-model-l", "n1-highcpu-32"},
    {"standard-gpu", "n1-standard-8", 1},
    {"complex-model-m-gpu", "n1-standard-16", 4},
    {"complex-model-l-gpu", "n1-standard-32", 8},
    {"standard-p100", "n1-standard-8", 1},
    {"complex-model-m-p100", "n1-standard-16", 4},
    {"standard-v100", "n1-standard-8", 1},
    {"complex-model-m-v100", "n1-standard-16", 4},
    {"complex-model-l-v100", "n1-standard-32", 8},
    {"large-model-v100", "n1-highmem-8", 1},
});

struct TierRole {
  ScaleTier tier;
  const char* role;
  int count;
  std::string_view machine;
};

constexpr auto tier_roles = std::to_array<TierRole>({
    {ScaleTier::basic, "chief", 1, "n1-standard-4"},
    {ScaleTier::basic_gpu, "chief", 1, "standard-gpu"},
    {ScaleTier::standard_1, "chief", 1, "n1-highcpu-8"},
    {ScaleTier::standard_1, "worker", 4, "n1-highcpu-8"},
    {ScaleTier::standard_1, "ps", 3, "n1-standard-4"},
    {ScaleTier::premium_1, "chief", 1, "n1-highcpu-16"},
    {ScaleTier::premium_1, "worker", 19, "n1-highcpu-16"},
    {ScaleTier::premium_1, "ps", 11, "n1-highmem-8"},
});

DraftRole* find_role(Draft& draft, const std::string& name) {
  const auto found = std::ranges::find_if(draft.roles, [&](const DraftRole& role) {
    return role.name == name || (is_lead_role(role.name) && is_lead_role(name));
  });
  return found != draft.roles.end() ? &*found : nullptr;
}

}  // namespace

Resources machine_type(std::string_view name) {
  std::string wanted = lower_case(name);
  std::ranges::replace(wanted, '_', '-');
  Resources resources;
  if (const auto* legacy = std::ranges::find(legacy_machines, wanted, &LegacyMachine::name);
      legacy != legacy_machines.end()) {
    wanted = legacy->machine;
    resources.gpus = legacy->gpus;
  }
  for (const auto& [family, gigabytes_a_cpu] :
       {std::pair{"n1-standard-", 3.75}, {"n1-highmem-", 6.5}, {"n1-highcpu-", 0.9}}) {
    if (!wanted.starts_with(family)) continue;
    resources.cpus = parse_count(wanted.substr(std::string_view(family).size()), 1, 96);
    resources.memory = std::llround(resources.cpus * gigabytes_a_cpu * 0x1p30);
    return resources;
  }
  refuse(
      "'{}' is not a machine type such as n1-standard-4, n1-highmem-8, n1-highcpu-16 or "
      "standard_gpu",
      name);
}

void apply_cloud(Draft& draft) {
  CloudDraft& cloud = draft.cloud;
  if (cloud.old_runtime && draft.lead_name.empty()) draft.lead_name = "master";
  if (cloud.tier == ScaleTier::custom && !cloud.machines.contains("chief")) {
    refuse("the scale tier CUSTOM needs --master-machine-type");
  }
  if (!cloud.tier && cloud.machines.contains("chief")) cloud.tier = ScaleTier::custom;
  if (!cloud.tier && draft.spec.ml_engine) cloud.tier = ScaleTier::basic;
  if (cloud.tier) {
    draft.names_roles = true;
    if (find_role(draft, "chief") == nullptr) draft.role("chief").count = 1;
  }
  for (const auto& row : tier_roles) {
    if (row.tier != cloud.tier) continue;
    if (find_role(draft, row.role) == nullptr) draft.role(row.role).count = row.count;
    cloud.machines.try_emplace(row.role, machine_type(row.machine));
  }
  for (const auto& [name, count] : cloud.accelerators) cloud.machines[name].gpus = count;
  for (const auto& [name, machine] : cloud.machines) {
    DraftRole* role = find_role(draft, name);
    if (role == nullptr) {
      refuse("the {} tasks have a machine type or an accelerator, but no count", name);
    }
    if (!role->cpus && draft.resources.cpus == 0) role->cpus = machine.cpus;
    if (!role->memory && draft.resources.memory == 0) role->memory = machine.memory;
    if (!role->gpus && !draft.chose_gpus) role->gpus = machine.gpus;
  }
}

}  // namespace oarlock

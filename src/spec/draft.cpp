#include "spec/draft.hpp"

#include <algorithm>
#include <cmath>

namespace oarlock {
namespace {

Duty duty_of(std::string_view role) {
  if (role == "ps") return Duty::service;
  return role == "evaluator" ? Duty::evaluator : Duty::ranked;
}

std::vector<Role> finish_roles(Draft& draft) {
  if (draft.roles.empty()) draft.role("worker").count = 1;
  std::vector<Role> roles;
  int leads = 0;
  for (const auto& wanted : draft.roles) {
    if (wanted.count == 0) continue;
    Role role{wanted.name, wanted.count, duty_of(wanted.name), draft.resources};
    role.resources.cpus = wanted.cpus.value_or(role.resources.cpus);
    role.resources.memory = wanted.memory.value_or(role.resources.memory);
    role.resources.gpus = wanted.gpus.value_or(role.resources.gpus);
    if (role.resources.gpus > 1 && role.resources.gpus != std::floor(role.resources.gpus)) {
      refuse("a {} task asks for {} GPUs; more than one must be a whole number", role.name,
             role.resources.gpus);
    }
    if (is_lead_role(role.name)) {
      leads += role.count;
      if (!draft.lead_name.empty()) role.name = draft.lead_name;
    }
    roles.push_back(std::move(role));
  }
  if (leads > 1)
    refuse("a job has at most one chief (or master), not {}; make the others workers", leads);
  if (roles.empty()) refuse("the job has zero tasks; give a role a count of at least 1");
  std::ranges::stable_partition(roles, is_lead_role, &Role::name);
  return roles;
}

// Only torchrun's static rendezvous makes the endpoint the tasks' own store.
void apply_endpoint(const std::string& endpoint, Rendezvous& rendezvous) {
  const auto colon = endpoint.ends_with(']') ? endpoint.npos : endpoint.rfind(':');
  rendezvous.master_address = endpoint.substr(0, colon);
  std::erase_if(rendezvous.master_address, [](char c) { return c == '[' || c == ']'; });
  if (colon != endpoint.npos)
    rendezvous.master_port = parse_count(endpoint.substr(colon + 1), 0, 65535);
}

}  // namespace

DraftRole& Draft::role(const std::string& name) {
  const auto found = std::ranges::find(roles, name, &DraftRole::name);
  return found != roles.end() ? *found : roles.emplace_back(DraftRole{.name = name});
}

void Draft::add_role(const std::string& text) {
  const auto equals = text.find('=');
  if (equals == text.npos) {
    spec.label = text;
    return;
  }
  const std::string name = lower_case(text.substr(0, equals));
  check_name(name);
  names_roles = true;
  DraftRole& added = role(name);
  const auto parts = split(text.substr(equals + 1), ',');
  added.count = parse_count(parts.empty() ? "" : parts[0], 0, max_tasks_per_job);
  for (const auto& part : std::span(parts).subspan(1)) {
    const std::string key = lower_case(part.substr(0, part.find('=')));
    const std::string value = part.substr(std::min(key.size() + 1, part.size()));
    if (key == "cpus") {
      added.cpus = parse_amount(value);
    } else if (key == "memory") {
      added.memory = parse_bytes(value);
    } else if (key == "gpus") {
      added.gpus = parse_amount(value);
    } else {
      refuse("'{}' is not one of: cpus=C, memory=M, gpus=G", part);
    }
  }
}

JobSpec Draft::finish() {
  spec.roles = finish_roles(*this);
  const int tasks = task_count(spec);
  if (tasks > max_tasks_per_host) {
    refuse("{} tasks are more than the {} that one machine may run", tasks, max_tasks_per_host);
  }
  if (names_roles || spec.roles.size() > 1 || spec.roles[0].name != "worker") {
    spec.label.clear();
    if (spec.gpu_visibility == GpuVisibility::automatic) spec.gpu_visibility = GpuVisibility::task;
  } else if (spec.label.empty()) {
    spec.label = "default";
  }
  if (spec.run.until == Until::lead &&
      std::ranges::find(spec.roles, Duty::ranked, &Role::duty) == spec.roles.end()) {
    refuse("--until lead needs a lead: add a chief or a worker");
  }
  if (spec.run.resume && spec.name.empty()) refuse("--resume needs the job's name: add -n NAME");
  if (static_rendezvous && !endpoint.empty()) apply_endpoint(endpoint, spec.rendezvous);
  if (spec.rendezvous.start_port + tasks > 65535) {
    refuse("--start-port {} leaves no room for {} ports below 65536", spec.rendezvous.start_port,
           tasks + 1);
  }
  return std::move(spec);
}

}  // namespace oarlock

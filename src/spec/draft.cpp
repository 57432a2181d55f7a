#include "spec/draft.hpp"

#include <algorithm>
#include <cmath>

namespace oarlock {
namespace {

Duty duty_of(std::string_view role, std::optional<Framework> framework) {
  if (role == "ps") return Duty::service;
  if (framework == Framework::mxnet && (role == "scheduler" || role == "server")) {
    return Duty::service;
  }
  return role == "evaluator" ? Duty::evaluator : Duty::ranked;
}

// MXNet's servers and workers find each other through exactly one scheduler.
void add_mxnet_scheduler(Draft& draft) {
  const bool has_servers = std::ranges::any_of(draft.roles, [](const DraftRole& role) {
    return role.count > 0 && (role.name == "server" || role.name == "ps");
  });
  int& schedulers = draft.role("scheduler").count;
  if (schedulers > 1) refuse("an MXNet job has one scheduler, not {}", schedulers);
  if (schedulers == 1 && !has_servers) refuse("an MXNet scheduler needs servers: add -p N");
  schedulers = has_servers ? 1 : 0;
}

std::vector<Role> finish_roles(Draft& draft) {
  ClusterSpec& cluster = draft.spec.cluster;
  if (draft.roles.empty()) cluster.workers_per_node = 1;
  if (cluster.workers_per_node > 0) {
    draft.role("worker").count = cluster.workers_per_node * cluster.nodes;
  }
  if (draft.spec.framework == Framework::mxnet) add_mxnet_scheduler(draft);
  std::vector<Role> roles;
  int leads = 0;
  for (const auto& wanted : draft.roles) {
    if (wanted.count == 0) continue;
    Role role{wanted.name, wanted.count, duty_of(wanted.name, draft.spec.framework),
              draft.resources};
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
  if (leads > 1) {
    refuse("a job has at most one chief (or master), not {}; make the others workers", leads);
  }
  if (roles.empty()) refuse("the job has zero tasks; give a role a count of at least 1");
  std::ranges::stable_partition(roles, is_lead_role, &Role::name);
  return roles;
}

std::pair<std::string, int> split_endpoint(const std::string& endpoint, int default_port) {
  const auto colon = endpoint.ends_with(']') ? endpoint.npos : endpoint.rfind(':');
  std::string host = endpoint.substr(0, colon);
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  return {host, colon != endpoint.npos ? parse_count(endpoint.substr(colon + 1), 0, 65535)
                                       : default_port};
}

void finish_one_machine(Draft& draft) {
  Rendezvous& rendezvous = draft.spec.rendezvous;
  const ClusterSpec& cluster = draft.spec.cluster;
  if (cluster.node_rank.value_or(0) != 0) {
    refuse("--node-rank {} needs --nnodes above that", *cluster.node_rank);
  }
  if (!cluster.address.empty()) refuse("--address names a Ray cluster; add --engine ray");
  if (rendezvous.master_address.empty()) rendezvous.master_address = cluster.local_address;
  // Only torchrun's static rendezvous makes the endpoint the tasks' own store.
  if (!draft.static_rendezvous || draft.standalone || draft.endpoint.empty()) return;
  std::tie(rendezvous.master_address, rendezvous.master_port) =
      split_endpoint(draft.endpoint, rendezvous.master_port);
}

// The address that torchrun's hosts meet at becomes the controller's, and the tasks get a fresh
// one.
void finish_hosts(Draft& draft) {
  ClusterSpec& cluster = draft.spec.cluster;
  Rendezvous& rendezvous = draft.spec.rendezvous;
  if (draft.standalone) refuse("--standalone means one machine, and --nnodes is {}", cluster.nodes);
  if (!draft.static_rendezvous) cluster.node_rank.reset();
  if (cluster.node_rank >= cluster.nodes) {
    refuse("--node-rank {} is not below --nnodes {}", *cluster.node_rank, cluster.nodes);
  }
  const std::string master = std::exchange(rendezvous.master_address, "");
  const int port = std::exchange(rendezvous.master_port, 0);
  const int usual_port = draft.static_rendezvous ? 29500 : 29400;
  std::tie(cluster.endpoint_host, cluster.endpoint_port) = split_endpoint(
      draft.endpoint.empty() ? master : draft.endpoint, port != 0 ? port : usual_port);
  if (cluster.endpoint_host.empty() || cluster.endpoint_port == 0) {
    refuse("--nnodes {} needs node 0's address on every host: add --rdzv-endpoint HOST:PORT",
           cluster.nodes);
  }
}

void finish_ray(Draft& draft) {
  ClusterSpec& cluster = draft.spec.cluster;
  if (cluster.nodes > 1) {
    refuse("Ray chooses the nodes; give -w, the number of workers in all, in place of --nnodes");
  }
  if (is_url(cluster.address)) {
    refuse(
        "the cluster's nodes must be able to reach this process, so the address is HOST:6379 or "
        "auto, not {}; from outside, use "
        "`ray job submit -- oarlock run --engine ray ...`",
        cluster.address);
  }
  if (cluster.address.empty()) cluster.address = "auto";
  if (!draft.endpoint.empty()) cluster.endpoint_port = split_endpoint(draft.endpoint, 0).second;
  for (auto& role : draft.spec.roles) {
    // A node is shared, so a task that asks for nothing gets what Ray's own tasks do.
    if (role.resources.cpus == 0) role.resources.cpus = 1;
  }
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
  if (name == "worker") spec.cluster.workers_per_node = 0;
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
  apply_cloud(*this);
  spec.roles = finish_roles(*this);
  const int tasks = task_count(spec);
  ClusterSpec& cluster = spec.cluster;
  if (cluster.engine != EngineKind::ray) {
    cluster.engine = cluster.nodes > 1 ? EngineKind::hosts : EngineKind::local;
  }
  if (tasks > max_tasks_per_job) {
    refuse("{} tasks are more than the {} that a job may have", tasks, max_tasks_per_job);
  }
  if (cluster.engine != EngineKind::ray && tasks > max_tasks_per_host * cluster.nodes) {
    refuse("{} tasks are more than the {} that one machine may run", tasks, max_tasks_per_host);
  }
  (cluster.engine == EngineKind::ray     ? finish_ray
   : cluster.engine == EngineKind::hosts ? finish_hosts
                                         : finish_one_machine)(*this);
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
  if (cluster.min_workers > worker_count(spec)) {
    refuse("--min-workers {} is more than the job's {}", cluster.min_workers,
           counted(worker_count(spec), "worker"));
  }
  if (spec.run.resume && spec.name.empty()) refuse("--resume needs the job's name: add -n NAME");
  if (spec.rendezvous.start_port + tasks > 65535) {
    refuse("--start-port {} leaves no room for {} ports below 65536", spec.rendezvous.start_port,
           tasks + 1);
  }
  return std::move(spec);
}

}  // namespace oarlock

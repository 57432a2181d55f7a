#pragma once

#include <span>

#include "spec/job_spec.hpp"

namespace oarlock {

struct Host {
  std::string name;
  /// How the other hosts reach it, and the interface that has that address.
  std::string address;
  std::string interface;
  int cores = 1;
  bool has_accelerator = false;
  int agent_pid = 0;
  OARLOCK_FIELDS(name, address, interface, cores, has_accelerator, agent_pid)
};

/// Room for one task.
struct Slot {
  /// An index into the job's roles.
  int role = 0;
  std::vector<std::string> gpus;
  OARLOCK_FIELDS(role, gpus)
};

/// What an engine reserved on one host.
struct Allocation {
  /// Names the agent, and is never used for another.
  int agent = 0;
  Host host;
  std::vector<Slot> slots;
};

struct Task {
  /// Its index in the placement.
  int id = 0;
  /// "worker-0".
  std::string name;
  std::string role;
  int index = 0;
  Duty duty = Duty::ranked;
  /// An index into the placement's hosts.
  int host = 0;
  /// Both are -1 unless the task is ranked.
  int rank = -1;
  int local_rank = -1;
  Resources resources;
  std::vector<std::string> gpus;
  OARLOCK_FIELDS(id, name, role, index, duty, host, rank, local_rank, resources, gpus)
};

struct PlacedHost {
  int agent = 0;
  Host host;
  std::vector<int> tasks;
};

/// Ranked tasks come first, in rank order, so a ranked task's id is its rank. Hosts that hold
/// ranked tasks come first too, the lead's before all.
struct Placement {
  std::vector<PlacedHost> hosts;
  std::vector<Task> tasks;
  int world_size = 0;
  int ranked_hosts = 0;
};

/// Numbers the tasks: the lead first, then host by host.
Placement place(const JobSpec& spec, std::vector<Allocation> allocations);

/// "host:port" for every task, by role and index.
using Cluster = std::map<std::string, std::vector<std::string>>;

/// What every task of an attempt is told about the others.
struct Gang {
  int world_size = 0;
  int ranked_hosts = 0;
  std::string master_address;
  int master_port = 0;
  int restarts = 0;
  Cluster cluster;
  OARLOCK_FIELDS(world_size, ranked_hosts, master_address, master_port, restarts, cluster)
};

}  // namespace oarlock

#include "frameworks/environment.hpp"

namespace oarlock::frameworks {

void HostEnvironment::add_torch(const Task& task, Variables& variables) const {
  using std::to_string;
  const std::string& run_id = spec_.rendezvous.run_id;
  variables.insert({
      {"RANK", to_string(task.rank)},
      {"WORLD_SIZE", to_string(gang_.world_size)},
      {"LOCAL_RANK", to_string(task.local_rank)},
      {"LOCAL_WORLD_SIZE", to_string(local_world_size_)},
      {"GROUP_RANK", to_string(task.host)},
      {"GROUP_WORLD_SIZE", to_string(gang_.ranked_hosts)},
      {"ROLE_RANK", to_string(task.index)},
      {"ROLE_WORLD_SIZE", to_string(gang_.cluster.at(task.role).size())},
      {"MASTER_ADDR", gang_.master_address},
      {"MASTER_PORT", to_string(gang_.master_port)},
      {"TORCHELASTIC_RUN_ID", run_id.empty() ? spec_.name : run_id},
      {"TORCHELASTIC_RESTART_COUNT", to_string(gang_.restarts)},
      {"TORCHELASTIC_MAX_RESTARTS", to_string(run_.max_restarts.value_or(0))},
      // Rank 0 serves the store, so each attempt has a fresh one.
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},
      {"TORCHELASTIC_ERROR_FILE", ""},
  });
}

}  // namespace oarlock::frameworks

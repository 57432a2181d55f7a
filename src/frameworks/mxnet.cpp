#include "frameworks/environment.hpp"

namespace oarlock::frameworks {

void HostEnvironment::add_mxnet(const Task& task, Variables& variables) const {
  const auto scheduler = gang_.cluster.find("scheduler");
  if (scheduler == gang_.cluster.end() || task.duty == Duty::evaluator) return;
  const std::string& root = scheduler->second.front();
  const auto colon = root.rfind(':');
  size_t servers = 0;
  for (const auto& role : spec_.roles) {
    if (role.duty == Duty::service && role.name != "scheduler") {
      servers += gang_.cluster.at(role.name).size();
    }
  }
  const char* service = task.role == "scheduler" ? "scheduler" : "server";
  variables.insert({
      {"DMLC_ROLE", task.duty == Duty::ranked ? "worker" : service},
      {"DMLC_PS_ROOT_URI", root.substr(0, colon)},
      {"DMLC_PS_ROOT_PORT", root.substr(colon + 1)},
      {"DMLC_NUM_SERVER", std::to_string(servers)},
      {"DMLC_NUM_WORKER", std::to_string(gang_.world_size)},
  });
  // Otherwise a task advertises its first interface that is not loopback, and fails with none.
  if (!user_.contains("DMLC_NODE_HOST") && !user_.contains("DMLC_INTERFACE")) {
    variables["DMLC_NODE_HOST"] = host_.address;
  }
}

}  // namespace oarlock::frameworks

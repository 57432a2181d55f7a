#include "frameworks/environment.hpp"

// TF_CONFIG is put together as text because its cluster is the same for every task, and large.
// Role names and addresses hold nothing that JSON would escape.
namespace oarlock::frameworks {

std::string cluster_member(const std::string& role, std::span<const std::string> addresses) {
  return fmt::format(R"("{}":["{}"])", role, join(addresses, R"(",")"));
}

void HostEnvironment::add_tensorflow(const Task& task, Variables& variables) const {
  std::string own;
  if (task.duty == Duty::evaluator) {
    own = (cluster_members_.empty() ? "" : ",") +
          cluster_member(task.role, gang_.cluster.at(task.role));
  }
  const std::string config =
      fmt::format(R"({{"cluster":{{{}{}}},"task":{{"type":"{}","index":{}}}{}}})", cluster_members_,
                  own, task.role, task.index, spec_.tf_config_members);
  variables["TF_CONFIG"] = config;
  variables["DISTRIBUTED_CONFIG"] = config;
}

}  // namespace oarlock::frameworks

#include "agent/warm_pool.hpp"

namespace oarlock::agent {

WarmInterpreter& WarmPool::interpreter(const os::Command& command, size_t argument_count) {
  Key key = command.arguments;
  key.resize(key.size() - argument_count);
  key.push_back(command.folder);
  key.insert(key.end(), command.environment.begin(), command.environment.end());
  used_.insert(key);
  return interpreters_.try_emplace(key, loop_).first->second;
}

void WarmPool::end_job() {
  std::erase_if(interpreters_, [&](const auto& entry) { return !used_.contains(entry.first); });
  used_.clear();
  for (auto& [key, interpreter] : interpreters_) interpreter.end_job();
}

std::set<pid_t> WarmPool::pids() const {
  std::set<pid_t> pids;
  for (const auto& [key, interpreter] : interpreters_) {
    if (interpreter.pid() != 0) pids.insert(interpreter.pid());
  }
  return pids;
}

void WarmPool::on_reaped(pid_t pid) {
  for (auto& [key, interpreter] : interpreters_) interpreter.on_reaped(pid);
}

}  // namespace oarlock::agent

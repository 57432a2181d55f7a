#pragma once

#include "agent/warm_interpreter.hpp"
#include "frameworks/environment.hpp"
#include "model/messages.hpp"

namespace oarlock::agent {

/// Turns a job's programs into commands for this host, and keeps their warm interpreters.
class Launcher {
 public:
  Launcher(link::Loop& loop, Configure configuration);

  const JobSpec& spec() const { return spec_; }
  /// What every task inherits, with the job's own variables applied.
  const frameworks::Variables& user_variables() const { return user_variables_; }

  /// Lacks the variables that say which task it is.
  os::Command command(const Program& program, const frameworks::Variables& at_startup) const;
  /// Why no task of this program can start warm; nothing if they may.
  std::optional<std::string> reason_for_cold_start(const Program& program) const;
  WarmInterpreter& interpreter(const Program& program, const frameworks::Variables& at_startup);

  std::set<pid_t> interpreter_pids() const;
  void on_reaped(pid_t pid);

 private:
  link::Loop& loop_;
  JobSpec spec_;
  frameworks::Variables user_variables_;
  std::vector<std::string> preload_;
  std::map<frameworks::Variables, WarmInterpreter> interpreters_;
};

}  // namespace oarlock::agent

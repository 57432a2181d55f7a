#pragma once

#include "agent/package_install.hpp"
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

  /// Starts pip, unless the job has no packages or this host has them already. Returns whether it
  /// did.
  bool install_packages(PackageInstall::Done done);

  /// Lacks the variables that say which task it is.
  os::Command command(const Program& program, const frameworks::Variables& at_startup) const;
  /// Why no task of this program can start warm; nothing if they may.
  std::optional<std::string> reason_for_cold_start(const Program& program) const;
  WarmInterpreter& interpreter(const Program& program, const frameworks::Variables& at_startup);

  std::set<pid_t> interpreter_pids() const;
  void on_reaped(const os::Reaped& end);

 private:
  /// The job's own, before any packages are laid over it.
  std::string base_python() const;

  link::Loop& loop_;
  JobSpec spec_;
  frameworks::Variables user_variables_;
  std::optional<PackageInstall> packages_;
  std::vector<std::string> preload_;
  std::map<frameworks::Variables, WarmInterpreter> interpreters_;
};

}  // namespace oarlock::agent

#pragma once

#include "agent/package_install.hpp"
#include "agent/warm_pool.hpp"
#include "frameworks/environment.hpp"
#include "model/messages.hpp"

namespace oarlock::agent {

/// Turns a job's programs into commands for this host, and into warm starts.
class Launcher {
 public:
  Launcher(WarmPool& pool, Configure configuration);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher();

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
  void fork(const Program& program, const frameworks::Variables& at_startup, size_t count,
            WarmInterpreter::Callback callback);

  std::set<pid_t> interpreter_pids() const { return pool_.pids(); }
  void on_reaped(const os::Reaped& end);

 private:
  /// The job's own, before any packages are laid over it.
  std::string base_python() const;
  std::vector<std::string> task_variables() const;
  std::shared_ptr<ImportRecord> record_of(const Program& program);

  WarmPool& pool_;
  JobSpec spec_;
  frameworks::Variables user_variables_;
  std::optional<PackageInstall> packages_;
  /// By the key under which each is stored.
  std::map<std::string, std::shared_ptr<ImportRecord>> records_;
};

}  // namespace oarlock::agent

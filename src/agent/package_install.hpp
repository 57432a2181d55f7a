#pragma once

#include "link/loop.hpp"
#include "os/process.hpp"

namespace oarlock::agent {

/// The environment that holds a job's packages on this host. Jobs with the same packages and
/// interpreter share one.
class PackageInstall {
 public:
  /// With pip's last words, if it failed.
  using Done = std::function<void(std::optional<std::string>)>;

  PackageInstall(const JobSpec& spec, std::string base_python);

  fs::path programs() const { return environment_root() / "bin"; }
  bool is_ready() const { return fs::exists(marker()); }
  /// The installer is a child like any other, so stopping the attempt stops it.
  void start(os::Environment environment, Done done);
  void on_reaped(const os::Reaped& end);

 private:
  fs::path environment_root() const { return folder_ / "venv"; }
  fs::path marker() const { return folder_ / "installed"; }

  const JobSpec& spec_;
  std::string base_python_;
  fs::path folder_;
  os::Fd hold_;
  /// Makes room while pip runs, and touches only folders that nobody holds.
  std::jthread sweep_;
  os::Fd output_;
  pid_t pid_ = 0;
  Done done_;
};

}  // namespace oarlock::agent

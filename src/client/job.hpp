#pragma once

#include <mutex>

#include "os/files.hpp"
#include "wire/blocking_connection.hpp"
#include "wire/owner_messages.hpp"

namespace oarlock::client {

struct JobEvent {
  wire::ToOwner message;
  std::string payload;
};

/// Refuses settings that are bad in themselves, with no job made.
JobSpec spec_from(const std::vector<Setting>& settings);

/// A job that this process owns. Its controller is a separate process, which ends the job when
/// this object or this process goes. Nothing here forks, supervises or starts a thread.
class Job {
 public:
  /// Called while waiting, when a signal may have arrived. It may throw; no event is then lost.
  using Interrupted = void (*)();

  /// Returns once the job exists, which is before it is reserved. Refuses bad settings.
  Job(const std::string& oarlock_program, const wire::OpenJob& request);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  const JobSpec& spec() const { return opened_.spec; }
  const std::string& folder() const { return opened_.folder; }
  fs::path logdir() const;

  /// Makes the folders of the next run, and applies its options over the job's own. The caller
  /// leaves the function in the call folder, and then starts the run.
  RunSpec plan_run(const std::vector<Setting>& settings);
  void start_run(const RunSpec& run);
  void cancel_run();
  /// Passes on TERM or USR1.
  void preempt(int signal) const;
  /// Events go on until JobEnded.
  void close();

  /// Throws if the controller has died.
  JobEvent next_event(Interrupted interrupted);

 private:
  void tell(const wire::FromOwner& message);
  void reap();

  std::optional<wire::BlockingConnection> connection_;
  pid_t owner_;
  pid_t controller_ = 0;
  std::vector<Setting> settings_;
  /// Keeps the checkpoint that the latest run was given from being pruned.
  os::Fd given_pin_;
  wire::JobOpened opened_;
  std::mutex receiving_;
};

}  // namespace oarlock::client

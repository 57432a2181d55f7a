#pragma once

#include <sys/types.h>

#include "spec/job_spec.hpp"
#include "wire/blocking_connection.hpp"

namespace oarlock::engines {

/// A job's hold on an agent that stays up between jobs, for --keep-warm.
class KeptAgent {
 public:
  /// Whether the job should have one.
  static bool suits(const JobSpec& spec);

  /// Finds the agent that the last job of this program left, or else starts one, and gives it its
  /// end of the link.
  KeptAgent(const JobSpec& spec, const os::Fd& link);

  pid_t pid() const { return pid_; }
  /// Returns once the agent has ended all of the job's processes, or has itself ended.
  void wait_until_done();

 private:
  bool offer(os::Fd socket, const std::string& message, const os::Fd& link);

  std::optional<wire::BlockingConnection> connection_;
  pid_t pid_ = 0;
};

}  // namespace oarlock::engines

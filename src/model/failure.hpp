#pragma once

#include "spec/job_spec.hpp"

namespace oarlock {

/// In order of blame: a victim often ends before the task that failed it, so time says little.
/// `vanished` is a task that exited without returning from its function.
OARLOCK_ENUM(FailureKind, setup, lost_host, out_of_memory, signal, hang, error, vanished, mismatch,
             left_early, lost_peer, checkpoint)

/// Something that went wrong with one task or host.
struct Symptom {
  FailureKind kind = FailureKind::error;
  /// Empty if the host, or the job as a whole, is the subject.
  std::string task;
  int rank = -1;
  std::string host;
  /// Follows the subject: "was killed by SIGKILL".
  std::string summary;
  /// A traceback, or the last lines of standard error.
  std::string detail;
  int exit_code = 1;
  OARLOCK_FIELDS(kind, task, rank, host, summary, detail, exit_code)
};

struct Failure {
  Symptom cause;
  /// What else went wrong, without details.
  std::vector<Symptom> effects;
  /// Tasks that were well until Oarlock stopped them.
  std::vector<std::string> stopped;
  OARLOCK_FIELDS(cause, effects, stopped)
};

/// "SIGKILL".
std::string signal_name(int number);

/// One line: "worker-1 (rank 1 on node7) was killed by SIGKILL".
std::string headline(const Symptom& symptom);

/// The cause, once, and then its effects.
std::string describe(const Failure& failure);

}  // namespace oarlock

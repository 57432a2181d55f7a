#pragma once

#include "model/messages.hpp"

// What a controller and the program that owns its job say to each other.
namespace oarlock::wire {

struct OpenJob {
  std::vector<Setting> settings;
  /// What `jobs list` shows as the command.
  std::string title;
  /// Empty to keep the runs in the job's folder.
  std::string logdir;
  OARLOCK_MESSAGE("open_job", settings, title, logdir)
};

struct RunFunction {
  RunSpec spec;
  OARLOCK_MESSAGE("run_function", spec)
};

/// A second one skips the grace.
struct CancelRun {
  OARLOCK_MESSAGE("cancel_run")
};

struct CloseJob {
  OARLOCK_MESSAGE("close_job")
};

using FromOwner = std::variant<OpenJob, RunFunction, CancelRun, CloseJob>;

/// The options were bad, and no job was made.
struct JobRejected {
  std::string reason;
  OARLOCK_MESSAGE("rejected", reason)
};

struct JobOpened {
  JobSpec spec;
  std::string folder;
  OARLOCK_MESSAGE("opened", spec, folder)
};

struct JobReserved {
  std::string tensorboard_url;
  OARLOCK_MESSAGE("reserved", tensorboard_url)
};

/// Text for the owner's own stream is the payload.
struct Printed {
  Stream stream = Stream::out;
  OARLOCK_MESSAGE("printed", stream)
};

/// A batch of one report for each of the ranks is the payload. With no ranks, it is continued in
/// the next.
struct RoundDue {
  std::vector<int> ranks;
  OARLOCK_MESSAGE("round", ranks)
};

struct CheckpointCommitted {
  std::string path;
  OARLOCK_MESSAGE("checkpoint", path)
};

struct RunEnded {
  Outcome outcome;
  /// The failure report; empty if there was no failure.
  std::string report;
  OARLOCK_MESSAGE("run_ended", outcome, report)
};

struct JobEnded {
  std::string report;
  OARLOCK_MESSAGE("job_ended", report)
};

using ToOwner = std::variant<JobRejected, JobOpened, JobReserved, Printed, RoundDue,
                             CheckpointCommitted, RunEnded, JobEnded>;

}  // namespace oarlock::wire

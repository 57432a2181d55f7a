#pragma once

#include "store/job_folder.hpp"

namespace oarlock::cli {

/// Applies the settings, as on this machine. Changes to the working folder if they name one.
JobRecord describe_new_job(std::vector<Setting> settings, Program program = {});

/// What `jobs resume` keeps of the earlier job's folder.
struct Kept {
  bool code = false;
  bool packages = false;
};

/// Makes the job's folder, with its code, packages and checkpoint, or takes over that of the job
/// that it resumes. Refuses a job that could not start, and then leaves nothing behind.
store::HeldJob make_job(JobRecord& record, Kept kept = {});

}  // namespace oarlock::cli

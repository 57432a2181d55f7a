#pragma once

#include "store/job_folder.hpp"

namespace oarlock::cli {

/// Puts before the given settings those that torchrun would take from its PET_ variables and
/// PYTHON_EXEC, and those that srun implies.
std::vector<Setting> with_defaults_from_environment(std::span<const Setting> given);

/// Applies the settings, as on this machine.
JobRecord describe_new_job(std::vector<Setting> settings, Program program);

/// Makes the job's folder, with a copy of the code if the job needs one, or takes over that of the
/// job that it resumes. Refuses a job that could not start, before anything is made.
store::HeldJob make_job(JobRecord& record);

}  // namespace oarlock::cli

#pragma once

#include "model/record.hpp"

namespace oarlock::cli {

/// Settings that torchrun would take from its PET_ variables, and from PYTHON_EXEC.
std::vector<Setting> settings_from_environment();

/// A record for a job on this machine. Refuses one that could not start, before anything is made.
JobRecord describe_new_job(std::vector<Setting> settings, Program program);

}  // namespace oarlock::cli

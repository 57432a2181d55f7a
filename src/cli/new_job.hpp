#pragma once

#include "model/record.hpp"

namespace oarlock::cli {

/// Settings that torchrun would take from its PET_ variables, and from PYTHON_EXEC.
std::vector<Setting> settings_from_environment();

/// Makes the folder if need be. `option` names it in the refusal.
void require_writable_folder(std::string_view option, const std::string& folder);

/// A record for a job on this machine. Refuses one that could not start, before anything is made.
JobRecord describe_new_job(std::vector<Setting> settings, Program program);

}  // namespace oarlock::cli

#pragma once

#include <set>

#include "os/files.hpp"

// Where packages are installed on this machine. Jobs with the same packages and interpreter share
// a folder, which each holds while it runs.
namespace oarlock::package {

/// `digest` is that of the job's packages.
fs::path environment_folder(const std::string& digest, const std::string& python);

/// Removes those that no job has used for a month. A host that only runs other machines' jobs has
/// no record of which are still wanted.
void remove_stale_environments();
/// Removes those with these digests, unless a job on this machine has the same.
void remove_environments(std::set<std::string> digests);

}  // namespace oarlock::package

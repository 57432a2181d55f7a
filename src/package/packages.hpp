#pragma once

#include "os/files.hpp"
#include "spec/job_spec.hpp"

namespace oarlock::package {

/// The one file that pip is given. It names everything else in its folder.
constexpr const char* requirements_name = "requirements.txt";

/// Whether anything is to be installed.
bool needs_packages(const JobSpec& spec);

/// Copies archives, project folders and requirements files into `folder`, so that it needs nothing
/// of the user's, and notes their digest in the spec. Returns whether they supply the job's module.
/// `stored` is the folder of an earlier submission, if the spec may name files in it.
bool gather_packages(JobSpec& spec, const fs::path& folder, const fs::path& stored);

/// The job's packages and requirements files as they were at submission, in the folder that
/// gather_packages filled.
PackagesSpec stored_packages(const PackagesSpec& submitted, const fs::path& folder);

}  // namespace oarlock::package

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
bool gather_packages(JobSpec& spec, const fs::path& folder);

/// The job's -u packages as they were at submission, from the folder that gather_packages filled.
std::vector<std::string> stored_packages(const JobSpec& spec, const fs::path& folder);

}  // namespace oarlock::package

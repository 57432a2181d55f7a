#pragma once

#include "model/record.hpp"
#include "store/job_folder.hpp"

// Files that tasks wrote on other hosts.
namespace oarlock::package {

/// The two folders under which a host sends them.
constexpr const char* working_outputs = "work";
constexpr const char* job_dir_outputs = "job-dir";

fs::path incoming_outputs(const store::JobFolder& job, const std::string& label);

/// Moves the files to where a task on this machine would have written them, and says what went
/// where. `labels` are in order of precedence. No file is overwritten: the loser of a clash, and
/// any older file in the way, are kept in the job's folder.
std::vector<std::string> place_outputs(const store::JobFolder& job, const JobSpec& spec,
                                       std::span<const std::string> labels, bool lead_was_first,
                                       Time started);

}  // namespace oarlock::package

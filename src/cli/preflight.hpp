#pragma once

#include "spec/job_spec.hpp"

// Refusals of a job that could not start, which come before anything is made.
namespace oarlock::cli {

void check_program(const JobSpec& spec);
/// Its text, its secrets, and whether the machines could ever hold it.
void check_job(const JobSpec& spec);
/// Makes those that the user named.
void check_output_folders(const JobSpec& spec);

}  // namespace oarlock::cli

#pragma once

#include "cli/parser.hpp"

// From a command line to the settings of a job.
namespace oarlock::cli {

/// `own` is the command's own options; those that describe a job follow them.
std::vector<Option> with_job_options(std::vector<Option> own);

/// What torchrun's PET_ variables and srun imply, then the job file, then the flags, then -D's
/// answers.
std::vector<Setting> gather_settings(Parsed& parsed);

/// A list of packages or requirements among the changes replaces the earlier one.
std::vector<Setting> overridden(std::vector<Setting> settings, std::span<const Setting> changes);

/// The training input that ML Engine adds to TF_CONFIG, as JSON members with a comma in front.
std::string ml_engine_members(const JobSpec& spec, std::span<const Setting> settings);

}  // namespace oarlock::cli

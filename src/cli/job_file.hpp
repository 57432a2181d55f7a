#pragma once

#include "os/files.hpp"
#include "spec/options.hpp"

namespace oarlock::cli {

/// Reads YAML or JSON whose keys are the long options, or ML Engine's trainingInput.
std::vector<Setting> read_job_file(const fs::path& path);

/// YAML that read_job_file turns back into the same job.
std::string format_job_file(std::span<const Setting> settings);

}  // namespace oarlock::cli

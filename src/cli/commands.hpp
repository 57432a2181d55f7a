#pragma once

#include "cli/parser.hpp"
#include "store/job_folder.hpp"

// Each takes the arguments that follow its name, and returns the exit code.
namespace oarlock::cli {

int run(Arguments arguments);
int jobs_list(Arguments arguments);
int jobs_describe(Arguments arguments);
int jobs_logs(Arguments arguments);

/// The single word that a command about one job takes.
const std::string& job_name(const Parsed& parsed);

}  // namespace oarlock::cli

#pragma once

#include "cli/parser.hpp"
#include "store/job_folder.hpp"

// Each takes the arguments that follow its name, and returns the exit code.
namespace oarlock::cli {

int run(Arguments arguments);
int completion(Arguments arguments);
int jobs_submit(Arguments arguments);
int jobs_resume(Arguments arguments);
int jobs_wait(Arguments arguments);
int jobs_cancel(Arguments arguments);
int jobs_delete(Arguments arguments);
int jobs_events(Arguments arguments);
int jobs_list(Arguments arguments);
int jobs_describe(Arguments arguments);
int jobs_logs(Arguments arguments);
int jobs_stacks(Arguments arguments);
int jobs_metrics(Arguments arguments);
int jobs_checkpoints(Arguments arguments);
int jobs_tensorboard(Arguments arguments);
int controller(Arguments arguments);
/// Keeps a Ray node in a job.
int host(Arguments arguments);

constexpr Option run_flag =
    flag("run", 0, "N", "Which run of a Trainer or Driver (default: the last)");

/// Waits for a job's end, says how it ended, and returns its exit code.
int await_job(const store::JobFolder& folder, bool show_state);
std::vector<AttemptRecord> attempts_of_run(const Parsed& parsed, const store::JobFolder& job);
/// The one argument of a command that Oarlock itself runs.
os::Fd inherited_socket(Arguments arguments);

/// The single word that a command about one job takes.
const std::string& job_name(const Parsed& parsed);

}  // namespace oarlock::cli

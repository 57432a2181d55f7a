#include <thread>

#include "cli/commands.hpp"
#include "cli/text.hpp"

namespace oarlock::cli {

int await_job(const store::JobFolder& folder, bool show_state) {
  // A state is no event that can be waited for, unlike the job's end.
  for (std::optional<JobState> shown; show_state && folder.is_running();
       std::this_thread::sleep_for(std::chrono::milliseconds(200))) {
    const JobState state = folder.read_record().state;
    if (std::exchange(shown, state) != state) {
      fmt::print(stderr, "oarlock: job {} is {}\n", folder.name(), name_of(state));
    }
  }
  folder.wait_until_ended();
  const JobRecord job = folder.read_record();
  if (job.state == JobState::lost) {
    fmt::print(stderr,
               "oarlock: job {0} was lost: its controller was killed, or its machine restarted; "
               "`oarlock jobs resume {0}` goes on with it\n",
               folder.name());
    return 1;
  }
  fmt::print(stderr, "oarlock: {}\n",
             format_outcome(folder, {.state = job.state, .failure = job.failure}));
  return job.exit_code.value_or(1);
}

int jobs_wait(Arguments arguments) {
  const Parsed parsed =
      parse({.command = "oarlock jobs wait",
             .usage = "JOB",
             .summary = "Wait until a job has ended, and exit as `oarlock run` would have.",
             .examples = "  oarlock jobs wait digits && oarlock jobs metrics digits"},
            arguments);
  return await_job(store::JobFolder::open(job_name(parsed)), false);
}

}  // namespace oarlock::cli

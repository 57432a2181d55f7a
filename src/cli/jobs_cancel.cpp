#include <csignal>

#include "cli/commands.hpp"
#include "os/machine.hpp"

namespace oarlock::cli {

int jobs_cancel(Arguments arguments) {
  const Parsed parsed =
      parse({.command = "oarlock jobs cancel",
             .usage = "JOB [options]",
             .summary = "Stop a job, and wait until it has ended. It can be resumed.",
             .examples = "  oarlock jobs cancel digits",
             .options = {flag("force", 0, "", "Kill its tasks without the grace")}},
            arguments);
  const auto folder = store::JobFolder::open(job_name(parsed));
  const JobRecord job = folder.read_record();
  if (job.ended || job.state == JobState::lost) {
    fmt::print(stderr, "oarlock: job {} has ended already ({})\n", folder.name(),
               name_of(job.state));
    return 0;
  }
  if (job.controller_host != os::host_name()) {
    refuse("job {} runs from {}; cancel it there", folder.name(), job.controller_host);
  }
  // The lock is held, so the number is still the controller's. Two signals of one kind might merge.
  if (job.controller_pid <= 0 || (kill(job.controller_pid, SIGINT) != 0 && errno != ESRCH)) {
    os::throw_errno("cannot signal the job's controller");
  }
  if (parsed.has("force")) kill(job.controller_pid, SIGQUIT);
  kill(job.controller_pid, SIGCONT);
  folder.wait_until_ended();
  fmt::print(stderr, "oarlock: job {} has ended ({})\n", folder.name(),
             name_of(folder.read_record().state));
  return 0;
}

}  // namespace oarlock::cli

#include <unistd.h>

#include "cli/commands.hpp"
#include "control/tensorboard.hpp"
#include "os/process.hpp"

namespace oarlock::cli {

int jobs_tensorboard(Arguments arguments) {
  const Parsed parsed =
      parse({.command = "oarlock jobs tensorboard",
             .usage = "JOB [options]",
             .summary = "Serve a job's reports with TensorBoard until interrupted.",
             .options = {flag("port", 0, "PORT", "Default: a free one"),
                         flag("host", 0, "ADDRESS", "Where to listen (default 127.0.0.1)")}},
            arguments);
  const auto job = store::JobFolder::open(job_name(parsed));
  JobSpec spec = job.read_record().spec;
  spec.tensorboard.host = parsed.value("host").value_or(TensorBoardSpec().host);
  // It prints its own address, once it is ready.
  os::become(
      control::tensorboard_command(spec, control::tensorboard_root(job, spec),
                                   parse_count(parsed.value("port").value_or("0"), 0, 65535)));
}

}  // namespace oarlock::cli

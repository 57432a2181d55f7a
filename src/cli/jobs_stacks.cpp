#include <poll.h>

#include "cli/commands.hpp"
#include "cli/text.hpp"
#include "os/machine.hpp"
#include "os/unix_socket.hpp"
#include "store/stacks.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {
namespace {

/// Returns once the controller has saved them, if it had tasks to ask.
void ask_for_stacks(const JobRecord& job) {
  if (job.controller_host != os::host_name()) {
    refuse("job {} runs from {}; ask for its stacks there", job.spec.name, job.controller_host);
  }
  constexpr int patience_ms = 20'000;
  os::Fd controller;
  try {
    controller = os::connect_to(job.stacks_socket);
  } catch (const std::system_error&) {
    refuse("the controller of job {} is out of reach; if it runs in a container, ask there",
           job.spec.name);
  }
  pollfd closed{controller.get(), POLLIN, 0};
  if (os::retry([&] { return poll(&closed, 1, patience_ms); }) == 0) {
    throw std::runtime_error(
        fmt::format("the controller of job {}, process {}, does not answer; it may be stopped",
                    job.spec.name, job.controller_pid));
  }
}

}  // namespace

int jobs_stacks(Arguments arguments) {
  const Parsed parsed = parse(
      {.command = "oarlock jobs stacks",
       .usage = "JOB [options]",
       .summary = "Show where a job's tasks are; once they have ended, where they were last seen.",
       .examples = "  oarlock jobs stacks digits",
       .options = {json_flag}},
      arguments);
  const auto folder = store::JobFolder::open(job_name(parsed));
  const JobRecord job = folder.read_record();
  if (job.state == JobState::running) ask_for_stacks(job);
  const auto report = store::read_stacks(folder);
  if (!report) {
    throw std::runtime_error(
        fmt::format("job {} has no task running, and no stacks were saved earlier", folder.name()));
  }
  if (parsed.has("json")) {
    fmt::print("{}\n", to_text(*report, 2));
    return 0;
  }
  fmt::print("Attempt {}, at {}: {}.\n", report->attempt, format_time(report->time),
             report->verdict);
  for (const auto& group : report->groups) fmt::print("\n{}", describe(group));
  return 0;
}

}  // namespace oarlock::cli

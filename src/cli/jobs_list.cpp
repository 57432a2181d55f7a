#include <algorithm>

#include "cli/commands.hpp"
#include "cli/text.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {
namespace {

struct Summary {
  std::string name;
  JobState state = JobState::lost;
  Time created;
  std::optional<Time> ended;
  std::optional<int> exit_code;
  int tasks = 0;
  std::string command;
  OARLOCK_FIELDS(name, state, created, ended, exit_code, tasks, command)
};

std::string duration_of(const Summary& job) {
  if (job.state == JobState::lost) return "-";
  return format_duration(job.ended.value_or(std::chrono::system_clock::now()) - job.created);
}

}  // namespace

int jobs_list(Arguments arguments) {
  const Parsed parsed = parse({.command = "oarlock jobs list",
                               .usage = "[options]",
                               .summary = "List jobs, oldest first.",
                               .options = {json_flag}},
                              arguments);
  if (!parsed.words.empty())
    refuse("`oarlock jobs list` takes no name; try `oarlock jobs describe {}`", parsed.words[0]);
  std::vector<Summary> jobs;
  for (const auto& folder : store::JobFolder::all()) {
    try {
      const JobRecord job = folder.read_record();
      jobs.push_back({folder.name(), job.state, job.created, job.ended, job.exit_code,
                      task_count(job.spec), display_command(job.spec)});
    } catch (const std::runtime_error& error) {
      fmt::print(stderr, "oarlock: leaving out {}: {}\n", folder.name(), error.what());
    }
  }
  std::ranges::sort(jobs, {}, &Summary::created);
  if (parsed.has("json")) {
    fmt::print("{}\n", to_text(jobs, 2));
    return 0;
  }
  std::vector<Row> rows{{"NAME", "STATE", "CREATED", "TIME", "TASKS", "COMMAND"}};
  for (const auto& job : jobs) {
    rows.push_back({job.name, std::string(name_of(job.state)), format_time(job.created),
                    duration_of(job), std::to_string(job.tasks),
                    fmt::format("{:.60}", job.command)});
  }
  fmt::print("{}", format_table(rows));
  return 0;
}

}  // namespace oarlock::cli

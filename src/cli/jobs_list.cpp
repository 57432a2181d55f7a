#include <fnmatch.h>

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
  std::map<std::string, std::string> labels;
  OARLOCK_FIELDS(name, state, created, ended, exit_code, tasks, command, labels)
};

class Filter {
 public:
  explicit Filter(const Parsed& parsed) : patterns_(parsed.words) {
    for (const auto& [option, value, origin] : parsed.settings) {
      if (option == "since") {
        since_ = Time(std::chrono::system_clock::now()) - parse_duration(value);
      }
      if (option == "label") labels_.push_back(value);
      if (option != "state") continue;
      for (const auto& state : split(value, ',')) states_.insert(parse_enum<JobState>(state));
    }
  }

  bool passes(const std::string& name) const {
    return patterns_.empty() || std::ranges::any_of(patterns_, [&](const auto& pattern) {
             return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
           });
  }

  bool passes(const JobRecord& job) const {
    const auto has_label = [&](const std::string& wanted) {
      return std::ranges::any_of(job.spec.labels, [&](const auto& label) {
        return wanted == label.first || wanted == label.first + "=" + label.second;
      });
    };
    return job.created >= since_ && (states_.empty() || states_.contains(job.state)) &&
           std::ranges::all_of(labels_, has_label);
  }

 private:
  std::vector<std::string> patterns_;
  std::vector<std::string> labels_;
  std::set<JobState> states_;
  Time since_;
};

std::string duration_of(const Summary& job) {
  if (job.state == JobState::lost) return "-";
  return format_duration(job.ended.value_or(std::chrono::system_clock::now()) - job.created);
}

std::string task_state(const Summary& job, const AttemptRecord& attempt, const TaskRecord& task) {
  if (task.exit && task.exit->code == 0 && task.exit->signal == 0) return "succeeded";
  if (attempt.failure && attempt.failure->cause.task == task.name) return "failed";
  if (task.exit || attempt.ended) return "stopped";
  return job.state == JobState::lost ? "lost" : task.pid ? "running" : "starting";
}

/// The tasks of the latest attempt, named as `jobs logs` takes them.
Json list_tasks(const Summary& job) {
  Json tasks = Json::array();
  try {
    const auto attempts = store::JobFolder::open(job.name).read_attempts();
    for (const auto& task : attempts.empty() ? std::vector<TaskRecord>() : attempts.back().tasks) {
      tasks.push_back({{"name", job.name + "-" + task.name},
                       {"state", task_state(job, attempts.back(), task)},
                       {"host", task.host}});
    }
  } catch (const std::exception& error) {
    fmt::print(stderr, "oarlock: leaving out the tasks of {}: {}\n", job.name, error.what());
  }
  return tasks;
}

}  // namespace

int jobs_list(Arguments arguments) {
  const Parsed parsed = parse(
      {.command = "oarlock jobs list",
       .usage = "[PATTERN...] [options]",
       .summary = "List jobs, oldest first.",
       .examples =
           "  oarlock jobs list --state running --tasks\n  oarlock jobs list 'census_*' --since 2d",
       .options = {json_flag,
                   flag("state", 0, "STATE,...",
                        "reserving, running, succeeded, failed, cancelled or lost"),
                   flag("label", 0, "K[=V]", "Only jobs with this label; repeatable"),
                   flag("since", 0, "TIME", "Only jobs made within this time, such as 12h"),
                   flag("limit", 0, "N", "Only the newest N"),
                   flag("tasks", 0, "", "A row for each task too")}},
      arguments);
  const Filter filter(parsed);
  const size_t limit = parse_count(parsed.value("limit").value_or("2000000000"), 0, INT32_MAX);
  std::vector<Summary> jobs;
  for (const auto& folder : store::JobFolder::all()) {
    if (!filter.passes(folder.name())) continue;
    try {
      const JobRecord job = folder.read_record();
      if (!filter.passes(job)) continue;
      jobs.push_back({folder.name(), job.state, job.created, job.ended, job.exit_code,
                      task_count(job.spec), display_command(job.spec), job.spec.labels});
    } catch (const std::runtime_error& error) {
      fmt::print(stderr, "oarlock: leaving out {}: {}\n", folder.name(), error.what());
    }
  }
  std::ranges::sort(jobs, {}, &Summary::created);
  Json listed = Json::array();
  std::vector<Row> rows{{"NAME", "STATE", "CREATED", "TIME", "TASKS", "COMMAND"}};
  for (const auto& job : std::span(jobs).last(std::min(limit, jobs.size()))) {
    const Json tasks = parsed.has("tasks") ? list_tasks(job) : Json::array();
    if (parsed.has("json")) {
      listed.push_back(job);
      if (parsed.has("tasks")) listed.back()["task_list"] = tasks;
      continue;
    }
    rows.push_back({job.name, std::string(name_of(job.state)), format_time(job.created),
                    duration_of(job), std::to_string(job.tasks),
                    fmt::format("{:.60}", job.command)});
    for (const auto& task : tasks) {
      rows.push_back({"  " + task["name"].get<std::string>(), task["state"].get<std::string>()});
    }
  }
  fmt::print("{}", parsed.has("json") ? to_text(listed, 2) + "\n" : format_table(rows));
  return 0;
}

}  // namespace oarlock::cli

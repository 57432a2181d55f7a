#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "cli/commands.hpp"
#include "store/line_merger.hpp"

namespace oarlock::cli {
namespace {

struct Subject {
  store::JobFolder job;
  /// Empty for every task.
  std::string task;
};

// Job and role names may both hold hyphens, so each place to cut is tried, longest job name first.
Subject find_subject(const std::string& name) {
  if (auto job = store::JobFolder::find(name)) return {std::move(*job), ""};
  std::optional<Subject> near_miss;
  std::vector<std::string> known;
  for (size_t cut = name.rfind('-'); cut != name.npos && cut > 0; cut = name.rfind('-', cut - 1)) {
    const auto job = store::JobFolder::find(name.substr(0, cut));
    if (!job) continue;
    near_miss = Subject{*job, name.substr(cut + 1)};
    known.clear();
    for (const auto& role : job->read_record().spec.roles) {
      for (int index = 0; index < role.count; ++index)
        known.push_back(fmt::format("{}-{}", role.name, index));
    }
    // Hosts may have brought different numbers of workers.
    for (const auto& attempt : job->read_attempts()) {
      if (std::ranges::find(attempt.tasks, near_miss->task, &TaskRecord::name) !=
          attempt.tasks.end())
        return *near_miss;
    }
    if (std::ranges::find(known, near_miss->task) != known.end()) return *near_miss;
  }
  if (!near_miss) return {store::JobFolder::open(name), ""};
  refuse("job {} has no task {}; it has {}", near_miss->job.name(), near_miss->task,
         list_briefly(known));
}

void print_log(const fs::path& path, const std::string& prefix) {
  std::ifstream log(path, std::ios::binary);
  store::LineMerger screen;
  std::array<char, 65536> block;
  while (log.read(block.data(), block.size()).gcount() > 0) {
    const std::string_view bytes(block.data(), log.gcount());
    os::write_all(STDOUT_FILENO, prefix.empty() ? bytes : screen.add(prefix, 0, bytes));
  }
  os::write_all(STDOUT_FILENO, screen.end_line());
}

}  // namespace

int jobs_logs(Arguments arguments) {
  const Parsed parsed = parse(
      {.command = "oarlock jobs logs",
       .usage = "(JOB | JOB-TASK) [options]",
       .summary = "Print what a job's tasks wrote.",
       .examples = "  oarlock jobs logs digits\n  oarlock jobs logs digits-worker-0 --attempt 1",
       .options = {flag("attempt", 0, "N", "Only this attempt; the first is 0")}},
      arguments);
  const Subject subject = find_subject(job_name(parsed));
  auto attempts = subject.job.read_attempts();
  if (const auto chosen = parsed.value("attempt")) {
    const size_t count = attempts.size();
    std::erase_if(attempts,
                  [&](const auto& attempt) { return std::to_string(attempt.number) != *chosen; });
    if (attempts.empty())
      refuse("job {} has no attempt {}: it has made {}, numbered from 0", subject.job.name(),
             *chosen, count);
  }
  for (const auto& attempt : attempts) {
    if (attempts.size() > 1) fmt::print(stderr, "oarlock: attempt {}\n", attempt.number);
    for (const auto& task : attempt.tasks) {
      if (!subject.task.empty() && subject.task != task.name) continue;
      print_log(subject.job.log(attempt.number, task.name),
                subject.task.empty() ? store::prefix_for(task.name) : "");
    }
  }
  return 0;
}

}  // namespace oarlock::cli

#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <thread>

#include "cli/commands.hpp"
#include "store/line_merger.hpp"
#include "store/log_reader.hpp"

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
      for (int index = 0; index < role.count; ++index) {
        known.push_back(fmt::format("{}-{}", role.name, index));
      }
    }
    // Hosts may have brought different numbers of workers.
    for (const auto& attempt : job->read_attempts()) {
      if (std::ranges::find(attempt.tasks, near_miss->task, &TaskRecord::name) !=
          attempt.tasks.end()) {
        return *near_miss;
      }
    }
    if (std::ranges::find(known, near_miss->task) != known.end()) return *near_miss;
  }
  if (!near_miss) return {store::JobFolder::open(name), ""};
  refuse("job {} has no task {}; it has {}", near_miss->job.name(), near_miss->task,
         list_briefly(known));
}

class LogPrinter {
 public:
  LogPrinter(Subject subject, std::optional<int> attempt)
      : subject_(std::move(subject)), attempt_(attempt) {}

  /// Leaves only the last lines of each task to be printed.
  void skip_to_tail(int64_t lines) {
    std::map<std::string, int64_t> wanted;
    const auto logs = list_logs();
    for (const auto& log : std::views::reverse(logs)) {
      offsets_[log.path] =
          store::start_of_tail(log.path, wanted.try_emplace(log.task, lines).first->second);
    }
  }

  void print_new(bool more_may_come) {
    for (const auto& log : list_logs()) {
      const std::string prefix = subject_.task.empty() ? store::prefix_for(log.task) : "";
      uint64_t& offset = offsets_[log.path];
      offset = store::read_log(log.path, offset, more_may_come, [&](std::string_view bytes) {
        if (std::exchange(shown_attempt_, log.attempt) != log.attempt && !attempt_ &&
            attempts_read_ > 1) {
          os::write_all(STDOUT_FILENO, screen_.end_line());
          fmt::print(stderr, "oarlock: attempt {}\n", log.attempt);
        }
        os::write_all(STDOUT_FILENO, prefix.empty() ? bytes : screen_.add(prefix, 0, bytes));
      });
    }
    if (!more_may_come) os::write_all(STDOUT_FILENO, screen_.end_line());
  }

  bool printed_nothing() const { return shown_attempt_ < 0; }

 private:
  struct Log {
    int attempt;
    std::string task;
    fs::path path;
  };

  std::vector<Log> list_logs() {
    // An attempt's record is written before any of its tasks starts.
    if (const int count = subject_.job.next_attempt();
        std::exchange(attempts_read_, count) != count) {
      attempts_ = subject_.job.read_attempts();
    }
    std::vector<Log> logs;
    for (const auto& attempt : attempts_) {
      for (const auto& task : attempt.tasks) {
        if (attempt_.value_or(attempt.number) != attempt.number ||
            (!subject_.task.empty() && subject_.task != task.name)) {
          continue;
        }
        if (auto path = subject_.job.log(attempt.number, task.name); fs::exists(path)) {
          logs.push_back({attempt.number, task.name, std::move(path)});
        }
      }
    }
    return logs;
  }

  Subject subject_;
  std::optional<int> attempt_;
  std::vector<AttemptRecord> attempts_;
  int attempts_read_ = -1;
  int shown_attempt_ = -1;
  std::map<fs::path, uint64_t> offsets_;
  store::LineMerger screen_;
};

}  // namespace

int jobs_logs(Arguments arguments) {
  const Parsed parsed =
      parse({.command = "oarlock jobs logs",
             .usage = "(JOB | JOB-TASK) [options]",
             .summary = "Print what a job's tasks wrote.",
             .examples = "  oarlock jobs logs digits -f --tail 20\n  oarlock jobs logs "
                         "digits-worker-0 --attempt 1",
             .options = {flag("follow", 'f', "", "Go on printing until the job ends"),
                         flag("tail", 0, "N", "Only the last N lines of each task"),
                         flag("attempt", 0, "N", "Only this attempt; the first is 0"),
                         flag("task", 0, "NAME", "Only this task, such as worker-0")}},
            arguments);
  std::string task = parsed.value("task").value_or("");
  // ML Engine's "worker-replica-0".
  if (const auto replica = task.find("-replica-"); replica != task.npos) task.erase(replica, 8);
  const Subject subject = find_subject(job_name(parsed) + (task.empty() ? "" : "-" + task));
  std::optional<int> attempt;
  if (const auto chosen = parsed.value("attempt")) {
    attempt = parse_count(*chosen, 0, INT32_MAX);
    const int count = subject.job.next_attempt();
    if (attempt >= count) {
      refuse("job {} has no attempt {}: it has made {}, numbered from 0", subject.job.name(),
             *chosen, count);
    }
  }
  LogPrinter printer(subject, attempt);
  if (const auto lines = parsed.value("tail")) {
    printer.skip_to_tail(parse_count(*lines, 0, INT32_MAX));
  }
  // By polling, since the folder may be on a network disk, where no notification comes.
  for (; parsed.has("follow") && subject.job.is_running();
       std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    printer.print_new(true);
  }
  printer.print_new(false);
  if (printer.printed_nothing() && !parsed.has("tail") && !parsed.has("follow")) {
    fmt::print(stderr, "oarlock: nothing has been written{}; see `oarlock jobs describe {}`\n",
               subject.job.is_running() ? " yet" : "", subject.job.name());
  }
  return 0;
}

}  // namespace oarlock::cli

#include "warm/task_record.hpp"

#include <unistd.h>

#include <algorithm>

#include "wire/blocking_connection.hpp"
#include "wire/task_messages.hpp"

namespace oarlock::warm {
namespace {

using Clock = std::chrono::steady_clock;

/// The time that the program spends on imports is added to this.
constexpr std::chrono::seconds start_up_time{30};
constexpr Seconds least_time_to_mention{0.01};

struct ImportUnderWay {
  wire::Import import;
  bool is_recorded = false;
  /// Whether it is the outermost of those that the task must make for itself.
  bool is_timed = false;
  Clock::time_point began;
  Seconds cpu_time_before{};
};

thread_local std::vector<ImportUnderWay> under_way;

Seconds thread_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

TaskRecord::TaskRecord(const ProcessState& process, const wire::ImportPlan& plan, Names unknown)
    : process_(process),
      plan_(plan),
      unknown_(std::move(unknown)),
      start_(process.variables()),
      pid_(getpid()),
      deadline_(Clock::now() + start_up_time) {}

bool TaskRecord::is_starting() const { return Clock::now() < deadline_ && getpid() == pid_; }

bool TaskRecord::wants_import() const {
  return is_starting() && std::ranges::none_of(under_way, &ImportUnderWay::is_recorded);
}

void TaskRecord::begin(const std::string& module, bool by_statement, bool is_held) {
  auto changes = differences(start_, process_.variables());
  std::erase_if(changes, [&](const auto& change) { return unknown_.contains(change.first); });
  const bool is_wanted = wants_import();
  // What an excluded module imports may still be preloaded, so that is recorded in its place.
  under_way.push_back(
      {{module, std::move(changes), {}, by_statement},
       is_wanted && !plan_.excluded.contains(module),
       is_wanted && !is_held && std::ranges::none_of(under_way, &ImportUnderWay::is_timed),
       Clock::now(),
       thread_cpu_time()});
}

bool TaskRecord::is_by_statement() const { return under_way.back().import.by_statement; }

void TaskRecord::end(bool has_succeeded) {
  const ImportUnderWay ended = std::move(under_way.back());
  under_way.pop_back();
  if (ended.is_recorded && has_succeeded) unsent_.push_back(ended.import);
  if (!ended.is_timed) return;
  deadline_ += Clock::now() - ended.began;
  if (has_succeeded)
    note_not_preloaded(ended.import.module, thread_cpu_time() - ended.cpu_time_before);
}

void TaskRecord::note_not_preloaded(const std::string& module, Seconds cpu_time) {
  TaskImport& entry = not_preloaded_[top_level(module)];
  if (cpu_time >= entry.cpu_time) {
    entry.library = top_level(module);
    if (plan_.excluded.contains(module)) {
      entry.reason = plan_.excluded.at(module);
    } else if (plan_.is_limit) {
      entry.reason = "the program changes what it depends on; restarts will preload it";
    } else {
      entry.reason = fmt::format(
          "it does not lead the program; restarts and later launches will preload it, and "
          "--preload {} does so from the first",
          module);
    }
  }
  entry.cpu_time += cpu_time;
  send(false);
}

bool TaskRecord::reject(const std::string& module, const std::string& reason,
                        const Names& variables) {
  auto imports = unsent_;
  const auto recorded = std::ranges::find_if(under_way, &ImportUnderWay::is_recorded);
  imports.push_back((recorded != under_way.end() ? *recorded : under_way.back()).import);
  return tell(wire::ImportConflict{std::move(imports), module, reason, variables});
}

void TaskRecord::send(bool has_finished) {
  if (getpid() != pid_) return;
  wire::Imported news{.imports = std::exchange(unsent_, {}), .finished = has_finished};
  for (const auto& [library, entry] : not_preloaded_) {
    if (entry.cpu_time >= least_time_to_mention) news.not_preloaded.push_back(entry);
  }
  tell(news);
}

// Over a connection of its own, so that the task holds no descriptor that a cold one would not.
bool TaskRecord::tell(const wire::ImportNews& news) const {
  try {
    wire::BlockingConnection agent(os::connect_to(start_.at("OARLOCK_AGENT")));
    const wire::Hello hello{std::stoi(start_.at("OARLOCK_ATTEMPT")),
                            std::stoi(start_.at("OARLOCK_TASK_ID"))};
    return agent.send(wire::encode<wire::FromTask>(hello), {}) &&
           agent.send(wire::encode<wire::FromTask>(news), {});
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace oarlock::warm

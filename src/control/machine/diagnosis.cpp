#include "control/machine/diagnosis.hpp"

#include <algorithm>
#include <csignal>

namespace oarlock::control {
namespace {

std::string last_lines(const std::string& text) {
  constexpr size_t most = 5;
  auto lines = split(text, '\n');
  // Of a progress bar, only what was left on the screen.
  for (auto& line : lines) {
    if (line.ends_with('\r')) line.pop_back();
    line.erase(0, line.rfind('\r') + 1);
  }
  std::erase(lines, "");
  return join(std::span(lines).last(std::min(most, lines.size())), "\n");
}

}  // namespace

Symptom about(const State& state, int id) {
  const Task& task = state.placement.tasks[id];
  return {.task = task.name, .rank = task.rank, .host = state.placement.hosts[task.host].host.name};
}

Symptom symptom_of(const State& state, const TaskRaised& raised) {
  Symptom symptom = about(state, raised.task);
  symptom.kind = raised.lost_peer ? FailureKind::lost_peer : FailureKind::error;
  symptom.summary = "raised " + raised.summary;
  symptom.detail = raised.traceback;
  return symptom;
}

Symptom symptom_of(const State& state, const TaskExited& exited) {
  const Exit& exit = exited.exit;
  Symptom symptom = about(state, exited.task);
  symptom.exit_code = exit.signal != 0 ? 128 + exit.signal : exit.code;
  // A process that is killed from outside says nothing about it.
  if (exit.signal != SIGKILL && exit.signal != SIGTERM) {
    symptom.detail = last_lines(exited.last_words);
  }
  if (exited.over_limit) {
    symptom.kind = FailureKind::out_of_memory;
    symptom.summary =
        fmt::format("ran out of memory and was killed: it held {}, and its limit (-M) is {}",
                    format_bytes(*exited.over_limit),
                    format_bytes(state.placement.tasks[exited.task].resources.memory));
  } else if (exited.out_of_memory) {
    symptom.kind = FailureKind::out_of_memory;
    symptom.summary = fmt::format("ran out of memory and was killed (its peak was {})",
                                  format_bytes(exit.peak_memory));
  } else if (exit.signal != 0) {
    symptom.kind = FailureKind::signal;
    symptom.summary = "was killed by " + signal_name(exit.signal);
    if (exit.signal == SIGBUS) {
      symptom.summary += " (a bus error often means that /dev/shm is full)";
    }
  } else if (calls_function(state.run.spec)) {
    symptom.kind = FailureKind::vanished;
    symptom.summary = fmt::format("exited with code {} before its function returned", exit.code);
    symptom.exit_code = std::max(exit.code, 1);
  } else {
    symptom.summary = fmt::format("exited with code {}", exit.code);
  }
  if (exited.lost_peer) symptom.kind = FailureKind::lost_peer;
  return symptom;
}

size_t choose_cause(State& state) {
  auto& symptoms = state.attempt.symptoms;
  const auto worst = std::ranges::min_element(symptoms, {}, &Symptom::kind);
  const auto& tasks = state.attempt.tasks;
  const auto ranks_end = tasks.begin() + state.placement.world_size;
  const auto leaver = std::ranges::find(tasks.begin(), ranks_end, true, &TaskStatus::finished);
  if (worst->kind != FailureKind::lost_peer || leaver == ranks_end) return worst - symptoms.begin();
  Symptom left = about(state, static_cast<int>(leaver - tasks.begin()));
  left.kind = FailureKind::left_early;
  left.summary =
      fmt::format("left early: it {} while {} still needed it",
                  calls_function(state.run.spec) ? "returned" : "exited with code 0", worst->task);
  left.exit_code = worst->exit_code;
  symptoms.push_back(std::move(left));
  return symptoms.size() - 1;
}

Failure make_failure(const State& state, size_t cause) {
  const Attempt& attempt = state.attempt;
  Failure failure{.cause = attempt.symptoms[cause]};
  for (size_t index = 0; index < attempt.symptoms.size(); ++index) {
    if (index != cause) failure.effects.emplace_back(attempt.symptoms[index]).detail = {};
  }
  for (const auto& task : state.placement.tasks) {
    const TaskStatus& status = attempt.tasks[task.id];
    const bool exited = attempt.record.tasks[task.id].exit.has_value();
    if (exited && !status.finished && !status.symptom) failure.stopped.push_back(task.name);
  }
  return failure;
}

std::vector<std::string> names_still_running(const State& state) {
  std::vector<std::string> names;
  for (const auto& task : state.placement.tasks) {
    const TaskStatus& status = state.attempt.tasks[task.id];
    if (status.started && !status.gone) names.push_back(task.name);
  }
  return names;
}

std::string explain_slow_stop(const State& state) {
  const auto& stopping = std::get<Stopping>(state.phase);
  const auto names = names_still_running(state);
  const std::string cause =
      stopping.cause ? headline(state.attempt.symptoms[*stopping.cause]) + "; " : "";
  for (const auto& [id, save] : state.attempt.saves.pending) {
    if (!stopping.kill_at || !names.empty() || save.settled.size() == save.made.size()) continue;
    // An agent writes what it keeps in memory only once every process has gone.
    return fmt::format("{}waiting for the last checkpoint to be written{}", cause,
                       save.deferred ? ", once all that the tasks started has stopped" : "");
  }
  if (stopping.kill_at) {
    return fmt::format("{}waiting up to {} for {} to stop", cause,
                       format_duration(state.job.spec.grace),
                       names.empty() ? "processes that the tasks started" : list_briefly(names));
  }
  std::vector<std::string> hosts;
  for (const auto& host : state.placement.hosts) {
    if (state.attempt.busy_agents.contains(host.agent)) hosts.push_back(host.host.name);
  }
  return fmt::format(
      "still waiting for {} after KILL: the write of a checkpoint is slow, a process is stuck in "
      "the kernel, as on a dead mount, or the agent there is stopped",
      list_briefly(hosts));
}

}  // namespace oarlock::control

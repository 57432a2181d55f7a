#include "control/machine/diagnosis.hpp"
#include "control/machine/restart_policy.hpp"
#include "control/machine/transition.hpp"

namespace oarlock::control {
namespace {

constexpr Seconds exit_handler_time{3};
constexpr Seconds slow_stop{1.5};

}  // namespace

std::vector<Action> step(State& state, const Event& event, Time now) {
  return Transition(state, now).handle(event);
}

std::optional<Time> next_deadline(const State& state) {
  using Deadline = std::optional<Time>;
  const auto earliest = [](std::initializer_list<Deadline> times) {
    return std::ranges::min(times, {}, [](Deadline time) { return time.value_or(Time::max()); });
  };
  return std::visit(
      Overloaded{
          [](const Reserving&) { return Deadline(); }, [](const Preparing&) { return Deadline(); },
          [](const Training&) { return Deadline(); }, [](const Ended&) { return Deadline(); },
          [&](const Evaluating& phase) {
            return earliest({phase.kill_services_at, phase.deadline});
          },
          [](const Diagnosing& phase) { return Deadline(phase.deadline); },
          [&](const Stopping& phase) {
            return earliest({phase.spare_until, phase.explain_at, phase.kill_at});
          }},
      state.phase);
}

std::vector<Action> Transition::handle(const Event& event) {
  if (in<Ended>() == nullptr) std::visit([this](const auto& what) { on(what); }, event);
  return std::move(actions_);
}

void Transition::announce(std::string kind, std::string message, bool shown) {
  actions_.emplace_back(Announce{std::move(kind), std::move(message), shown});
}

void Transition::on(const Begin& /*begin*/) {
  state_.run = {.spec = state_.job.spec.run};
  actions_.emplace_back(Reserve{});
}

void Transition::on(const Reserved& reserved) {
  if (in<Reserving>() == nullptr) return;
  state_.placement = place(state_.job.spec, reserved.allocations);
  state_.host_of_agent.clear();
  for (const auto& host : state_.placement.hosts) {
    state_.host_of_agent.emplace(host.agent, state_.host_of_agent.size());
  }
  announce("reserved",
           fmt::format("reserved room for {} on {}", counted(state_.placement.tasks.size(), "task"),
                       counted(state_.placement.hosts.size(), "host")),
           false);
  begin_attempt();
  if (std::exchange(state_.job.state, JobState::running) != JobState::running)
    actions_.emplace_back(SaveJob{});
}

void Transition::on(const ReserveRefused& refused) {
  if (in<Reserving>() == nullptr) return;
  Failure failure{.cause = {.kind = FailureKind::setup, .summary = refused.reason}};
  // A host that could not be replaced is the better explanation.
  if (const auto& earlier = state_.run.last_failure) {
    failure.cause = earlier->cause;
    failure.cause.detail += fmt::format("The gang could not be placed again: {}", refused.reason);
  }
  end_run(std::move(failure));
}

void Transition::begin_attempt() {
  const Placement& placement = state_.placement;
  attempt_ = {.record = {.number = state_.next_attempt++, .started = now_},
              .tasks = std::vector<TaskStatus>(placement.tasks.size()),
              .silent = static_cast<int>(placement.tasks.size())};
  for (const auto& task : placement.tasks) {
    attempt_.record.tasks.push_back(
        {.name = task.name,
         .rank = task.rank >= 0 ? std::optional(task.rank) : std::nullopt,
         .host = placement.hosts[task.host].host.name});
    attempt_.evaluators_running += task.duty == Duty::evaluator ? 1 : 0;
  }
  for (const auto& host : placement.hosts) {
    attempt_.record.hosts.push_back(host.host);
    attempt_.busy_agents.insert(host.agent);
    Prepare plan{attempt_.record.number, state_.run.spec, host.host};
    for (const int task : host.tasks) plan.tasks.push_back(placement.tasks[task]);
    actions_.emplace_back(Send{host.agent, std::move(plan)});
  }
  state_.phase = Preparing{attempt_.busy_agents};
}

void Transition::on(const Heard& heard) {
  const auto host = state_.host_of_agent.find(heard.agent);
  if (!in_attempt() || host == state_.host_of_agent.end() ||
      !attempt_.busy_agents.contains(heard.agent))
    return;
  std::visit(
      [&](const auto& news) {
        if (news.attempt != attempt_.record.number) return;
        if constexpr (requires { news.task; }) {
          const auto& tasks = state_.placement.tasks;
          const bool is_theirs = news.task >= 0 && std::cmp_less(news.task, tasks.size()) &&
                                 tasks[news.task].host == host->second;
          if (is_theirs && in<Preparing>() == nullptr && !attempt_.tasks[news.task].gone)
            hear(news);
        } else {
          hear(heard.agent, news);
        }
      },
      heard.news);
}

void Transition::hear(int agent, const Prepared& prepared) {
  auto* preparing = in<Preparing>();
  const PlacedHost& host = state_.placement.hosts[state_.host_of_agent.at(agent)];
  if (preparing == nullptr || prepared.ports.size() != host.tasks.size()) return;
  for (size_t index = 0; index < host.tasks.size(); ++index) {
    attempt_.record.tasks[host.tasks[index]].address =
        fmt::format("{}:{}", host.host.address, prepared.ports[index]);
  }
  if (prepared.master_port != 0) preparing->master_port = prepared.master_port;
  preparing->awaited_agents.erase(agent);
  if (preparing->awaited_agents.empty()) start_tasks(preparing->master_port);
}

void Transition::start_tasks(int master_port) {
  const Placement& placement = state_.placement;
  for (const auto& task : placement.tasks) {
    attempt_.record.cluster[task.role].push_back(attempt_.record.tasks[task.id].address);
  }
  const std::string& chosen = state_.job.spec.rendezvous.master_address;
  actions_.emplace_back(
      SendToAll{Start{attempt_.record.number,
                      {.world_size = placement.world_size,
                       .ranked_hosts = placement.ranked_hosts,
                       .master_address = chosen.empty() ? placement.hosts[0].host.address : chosen,
                       .master_port = master_port,
                       .restarts = state_.run.restarts,
                       .cluster = attempt_.record.cluster}}});
  actions_.emplace_back(SaveAttempt{attempt_.record});
  state_.phase = Training{};
}

void Transition::hear(int agent, const SetupFailed& failed) {
  const auto& host = state_.placement.hosts[state_.host_of_agent.at(agent)].host;
  note_symptom({.kind = FailureKind::setup,
                .host = host.name,
                .summary = "could not start its tasks: " + failed.reason},
               std::nullopt);
  if (in<Stopping>() == nullptr) stop_for_failure();
}

void Transition::hear(int agent, const Cleared& /*cleared*/) {
  if (in<Stopping>() == nullptr) return;
  attempt_.busy_agents.erase(agent);
  end_attempt_if_clear();
}

void Transition::on(const HostLost& lost) {
  const auto entry = state_.host_of_agent.extract(lost.agent);
  if (entry.empty() || !in_attempt()) return;
  const PlacedHost& host = state_.placement.hosts[entry.mapped()];
  const auto* stopping = in<Stopping>();
  bool matters = stopping != nullptr && stopping->cause;
  for (const int task : host.tasks) {
    if (attempt_.tasks[task].gone) continue;
    matters |= counts_as_failure(task);
    mark_gone(task);
  }
  attempt_.busy_agents.erase(lost.agent);
  if (matters) {
    note_symptom({.kind = FailureKind::lost_host,
                  .host = host.host.name,
                  .summary = "was lost: " + lost.reason},
                 std::nullopt);
  }
  if (stopping != nullptr) return end_attempt_if_clear();
  if (matters) return stop_for_failure();
  check_progress();
}

void Transition::on(const Cancel& cancel) {
  if (state_.run.cancel_code) {
    if (auto* stopping = in<Stopping>()) {
      *stopping = {.cause = stopping->cause};
      signal_tasks(true);
    }
    return;
  }
  state_.run.cancel_code = cancel.exit_code;
  announce("cancelling", "asked to stop", false);
  if (!in_attempt()) return end_run(std::nullopt);
  if (in<Diagnosing>() != nullptr) return stop_for_failure();
  if (in<Stopping>() == nullptr) stop_attempt(std::nullopt);
}

void Transition::on(const Tick& /*tick*/) {
  const auto passed = [&](std::optional<Time>& time) {
    return time && *time <= now_ && std::exchange(time, std::nullopt);
  };
  if (const auto* diagnosing = in<Diagnosing>()) {
    if (diagnosing->deadline <= now_) stop_for_failure();
  } else if (auto* evaluating = in<Evaluating>()) {
    if (passed(evaluating->kill_services_at)) signal_tasks(true, evaluators());
    if (evaluating->deadline > now_) return;
    announce("evaluator_stopped",
             "stopping the evaluator, which is still running ten minutes after training ended",
             true);
    stop_attempt(std::nullopt);
  } else if (auto* stopping = in<Stopping>()) {
    if (passed(stopping->spare_until)) signal_tasks(false);
    if (passed(stopping->kill_at)) {
      *stopping = {.cause = stopping->cause};
      signal_tasks(true);
    }
    if (passed(stopping->explain_at)) {
      const auto names = names_still_running(state_);
      announce(
          "slow_stop",
          fmt::format("{}waiting up to {} for {} to stop",
                      stopping->cause ? headline(attempt_.symptoms[*stopping->cause]) + "; " : "",
                      format_duration(state_.job.spec.grace),
                      names.empty() ? "processes that the tasks started" : list_briefly(names)),
          true);
    }
  }
}

void Transition::signal_tasks(bool force, std::vector<int> spared) {
  actions_.emplace_back(SendToAll{Stop{attempt_.record.number, force, std::move(spared)}});
}

void Transition::stop_for_failure() {
  const size_t cause = choose_cause(state_);
  std::vector<int> exiting;
  for (size_t task = 0; task < attempt_.tasks.size(); ++task) {
    const TaskStatus& status = attempt_.tasks[task];
    if (status.symptom && !status.gone &&
        attempt_.symptoms[*status.symptom].kind == FailureKind::error) {
      exiting.push_back(static_cast<int>(task));
    }
  }
  stop_attempt(cause, std::move(exiting));
}

void Transition::stop_attempt(std::optional<size_t> cause, std::vector<int> spared) {
  Stopping stopping{
      .cause = cause, .explain_at = now_ + slow_stop, .kill_at = now_ + state_.job.spec.grace};
  if (!spared.empty()) stopping.spare_until = now_ + exit_handler_time;
  state_.phase = stopping;
  attempt_.spared = {spared.begin(), spared.end()};
  signal_tasks(false, std::move(spared));
  end_attempt_if_clear();
}

void Transition::end_attempt_if_clear() {
  if (!attempt_.busy_agents.empty()) return;
  Run& run = state_.run;
  const auto cause = std::get<Stopping>(state_.phase).cause;
  run.last_failure = cause ? std::optional(make_failure(state_, *cause)) : std::nullopt;
  attempt_.record.ended = now_;
  attempt_.record.failure = run.last_failure;
  actions_.emplace_back(SaveAttempt{attempt_.record});
  if (!run.last_failure || run.cancel_code) return end_run(run.last_failure);
  const auto count = restart_after(run, run.last_failure->cause);
  if (!count) return end_run(run.last_failure);

  ++run.restarts;
  announce("restarting",
           fmt::format("{}; restarting ({})", headline(run.last_failure->cause), *count), true);
  if (state_.host_of_agent.size() == state_.placement.hosts.size()) return begin_attempt();
  state_.phase = Reserving{};
  actions_.emplace_back(Reserve{});
}

void Transition::end_run(std::optional<Failure> failure) {
  Outcome outcome{.failure = std::move(failure), .restarts = state_.run.restarts};
  if (state_.run.cancel_code) {
    outcome.state = JobState::cancelled;
    outcome.exit_code = *state_.run.cancel_code;
  } else if (outcome.failure) {
    outcome.state = JobState::failed;
    outcome.exit_code = outcome.failure->cause.exit_code;
  }
  state_.job.state = outcome.state;
  state_.job.ended = now_;
  state_.job.exit_code = outcome.exit_code;
  state_.job.failure = outcome.failure;
  state_.phase = Ended{};
  announce(std::string(name_of(outcome.state)),
           outcome.failure ? headline(outcome.failure->cause)
                           : fmt::format("the job {}", name_of(outcome.state)),
           false);
  actions_.emplace_back(EndJob{std::move(outcome)});
}

}  // namespace oarlock::control

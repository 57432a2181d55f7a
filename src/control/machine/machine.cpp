#include "control/machine/diagnosis.hpp"
#include "control/machine/restart_policy.hpp"
#include "control/machine/transition.hpp"

namespace oarlock::control {
namespace {

constexpr Seconds exit_handler_time{3};
constexpr Seconds slow_stop{1.5};
constexpr Seconds slow_kill{60};
constexpr Seconds look_for_late_ranks{0.005};

}  // namespace

std::vector<Action> step(State& state, Event event, Time now) {
  return Transition(state, now).handle(event);
}

std::optional<Time> next_deadline(const State& state) {
  using Deadline = std::optional<Time>;
  const auto earliest = [](std::initializer_list<Deadline> times) {
    return std::ranges::min(times, {}, [](Deadline time) { return time.value_or(Time::max()); });
  };
  const Attempt& attempt = state.attempt;
  const Deadline services = attempt.kill_services_at;
  const Deadline of_phase = std::visit(
      Overloaded{
          [](const Reserving&) { return Deadline(); }, [](const Idle&) { return Deadline(); },
          [](const Choosing&) { return Deadline(); }, [](const Preparing&) { return Deadline(); },
          [&](const Training&) {
            return earliest({attempt.rounds.deadline(), attempt.silence.review_at,
                             attempt.saves.parts_due, attempt.saves.persist_due});
          },
          [](const Yielding& phase) { return Deadline(phase.deadline); },
          [&](const Evaluating& phase) { return earliest({services, phase.deadline}); },
          [&](const Diagnosing& phase) { return earliest({services, phase.deadline}); },
          [&](const Stopping& phase) {
            return earliest({services, phase.spare_until, phase.explain_at, phase.kill_at});
          },
          [](const Settling&) { return Deadline(); }, [](const Ended&) { return Deadline(); }},
      state.phase);
  return earliest({of_phase, attempt.saves.late_ranks_due,
                   attempt.examination ? Deadline(attempt.examination->deadline) : Deadline()});
}

std::string_view phase_name(const State& state) {
  return std::visit(
      Overloaded{
          [](const Reserving&) { return "reserving"; }, [](const Idle&) { return "idle"; },
          [](const Choosing&) { return "checking the checkpoint"; },
          [](const Preparing&) { return "starting"; }, [](const Training&) { return "running"; },
          [](const Yielding&) { return "yielding"; },
          [](const Evaluating&) { return "evaluating"; },
          [](const Diagnosing&) { return "failing"; }, [](const Stopping&) { return "stopping"; },
          [](const Settling&) { return "saving"; }, [](const Ended&) { return "ended"; }},
      state.phase);
}

std::vector<Action> Transition::handle(Event& event) {
  if (in<Ended>() == nullptr) std::visit([this](auto& what) { on(what); }, event);
  return std::move(actions_);
}

void Transition::announce(std::string kind, std::string message, bool shown) {
  actions_.emplace_back(Announce{std::move(kind), std::move(message), shown});
}

void Transition::begin_attempt() {
  const Placement& placement = state_.placement;
  const Run& run = state_.run;
  attempt_ = {.record = {.number = state_.next_attempt++,
                         .started = now_,
                         .run = run.spec.number,
                         .checkpoint = run.start ? run.start->path : ""},
              .tasks = std::vector<TaskStatus>(placement.tasks.size()),
              .silent = static_cast<int>(placement.tasks.size()),
              .rounds = Rounds(run.spec.delivery == Delivery::rounds ? placement.world_size : 0),
              .recovering_since = attempt_.failed_at};
  actions_.emplace_back(OpenReports{});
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
    plan.controller = state_.controller;
    for (const int task : host.tasks) plan.tasks.push_back(placement.tasks[task]);
    actions_.emplace_back(Send{host.agent, std::move(plan)});
  }
  state_.phase = Preparing{attempt_.busy_agents};
}

void Transition::on(Heard& heard) {
  const auto host = state_.host_of_agent.find(heard.agent);
  if (!in_attempt() || host == state_.host_of_agent.end() ||
      !attempt_.busy_agents.contains(heard.agent)) {
    return;
  }
  std::visit(
      [&](const auto& news) {
        if (news.attempt != attempt_.record.number) return;
        if constexpr (requires { news.task; }) {
          const auto& tasks = state_.placement.tasks;
          const bool is_theirs = news.task >= 0 && std::cmp_less(news.task, tasks.size()) &&
                                 tasks[news.task].host == host->second;
          if (!is_theirs || in<Preparing>() != nullptr) return;
          // A save outlives its task, and a task's children may still be calling.
          if (!std::is_same_v<decltype(news), const StackTaken&> &&
              !std::is_same_v<decltype(news), const TaskAwaited&>) {
            note_sign_of_life();
          }
          if (
              requires { news.save; } || requires { news.request; } ||
              !attempt_.tasks[news.task].gone) {
            hear(news);
          }
        } else {
          hear(heard.agent, news);
        }
      },
      heard.news);
  // The program may just have shown that it can be moved.
  if (state_.must_leave && in<Training>() != nullptr && can_move(state_.run)) begin_move();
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
  note_sign_of_life();
}

void Transition::hear(int agent, const SetupFailed& failed) {
  const auto& host = state_.placement.hosts[state_.host_of_agent.at(agent)].host;
  note_symptom({.kind = FailureKind::setup,
                .host = host.name,
                .summary = "could not start its tasks: " + failed.reason,
                .detail = failed.detail},
               std::nullopt);
  if (in<Stopping>() == nullptr) stop_for_failure();
}

void Transition::hear(int agent, const Cleared& cleared) {
  if (in<Stopping>() == nullptr) return;
  for (const auto& save : cleared.held) ++attempt_.saves.held[save];
  attempt_.busy_agents.erase(agent);
  end_attempt_if_clear();
}

void Transition::on(HostLost& lost) {
  const auto entry = state_.host_of_agent.extract(lost.agent);
  if (entry.empty() || !attempt_.busy_agents.contains(lost.agent)) return;
  const PlacedHost& host = state_.placement.hosts[entry.mapped()];
  auto* stopping = in<Stopping>();
  bool matters = stopping != nullptr && stopping->cause;
  for (const int task : host.tasks) {
    if (attempt_.tasks[task].gone) continue;
    matters |= counts_as_failure(task);
    mark_gone(task);
  }
  attempt_.busy_agents.erase(lost.agent);
  // Training that ended well has still not succeeded if its last save went down with the host.
  for (const auto& [id, save] : attempt_.saves.pending) {
    for (const int task : host.tasks) {
      matters |= save.made.contains(task) && !save.settled.contains(task);
    }
  }
  if (matters) {
    if (stopping != nullptr && !stopping->cause) stopping->cause = attempt_.symptoms.size();
    note_symptom({.kind = FailureKind::lost_host,
                  .host = host.host.name,
                  .summary = "was lost: " + lost.reason},
                 std::nullopt);
  }
  if (stopping != nullptr) return end_attempt_if_clear();
  // Ranks that have been told to stop may yet save without the host.
  const auto* yielding = in<Yielding>();
  if (yielding != nullptr && yielding->awaited_agents.contains(lost.agent)) {
    return matters ? end_yielding() : hear(lost.agent, CallsCounted{.request = yielding->request});
  }
  if (matters && yielding == nullptr) return stop_for_failure();
  check_progress();
}

void Transition::on(Tick& /*tick*/) {
  const auto passed = [&](std::optional<Time>& time) {
    return time && *time <= now_ && std::exchange(time, std::nullopt);
  };
  if (passed(attempt_.saves.late_ranks_due)) commit_written_saves();
  if (passed(attempt_.kill_services_at)) kill_services();
  if (attempt_.examination && attempt_.examination->deadline <= now_) end_examination();
  if (in<Training>() != nullptr) {
    if (passed(attempt_.silence.review_at)) review_silence();
    deliver_rounds();
    if (passed(attempt_.saves.persist_due)) persist_if_due();
    if (passed(attempt_.saves.parts_due)) check_progress();
  } else if (const auto* yielding = in<Yielding>()) {
    if (yielding->deadline > now_) return;
    announce("grace_over",
             fmt::format("stopping {}, still running after the --grace of {}",
                         list_briefly(names_still_running(state_)),
                         format_duration(state_.job.spec.grace)),
             true);
    end_yielding();
  } else if (auto* diagnosing = in<Diagnosing>()) {
    if (diagnosing->deadline > now_) return;
    if (!spares_late_ranks()) return examine_or_stop_for_failure();
    diagnosing->deadline = now_ + look_for_late_ranks;
  } else if (const auto* evaluating = in<Evaluating>()) {
    if (evaluating->deadline > now_) return;
    announce("evaluator_stopped",
             "stopping the evaluator, which is still running ten minutes after training ended",
             true);
    stop_attempt(std::nullopt);
  } else if (auto* stopping = in<Stopping>()) {
    if (passed(stopping->spare_until)) signal_tasks(false);
    if (passed(stopping->kill_at)) {
      *stopping = {.cause = stopping->cause, .explain_at = now_ + slow_kill};
      signal_tasks(true);
    }
    if (passed(stopping->explain_at)) announce("slow_stop", explain_slow_stop(state_), true);
  }
}

void Transition::signal_tasks(bool force, std::vector<int> spared) {
  actions_.emplace_back(SendToAll{Stop{attempt_.record.number, force, std::move(spared)}});
}

void Transition::kill_services() {
  if (!in_attempt()) return;
  signal_tasks(true, evaluators());
  // An agent clears only if its latest order spares nobody.
  if (const auto* stopping = in<Stopping>(); stopping != nullptr && !stopping->spare_until) {
    signal_tasks(!stopping->kill_at);
  }
}

void Transition::stop_for_failure() { stop_attempt(choose_cause(state_)); }

void Transition::stop_attempt(std::optional<size_t> cause) {
  Stopping stopping{
      .cause = cause, .explain_at = now_ + slow_stop, .kill_at = now_ + state_.job.spec.grace};
  for (size_t task = 0; task < attempt_.tasks.size(); ++task) {
    const TaskStatus& status = attempt_.tasks[task];
    const bool raised =
        status.symptom && attempt_.symptoms[*status.symptom].kind == FailureKind::error;
    if (status.gone || !(raised || status.finished)) continue;
    attempt_.spared.insert(static_cast<int>(task));
    stopping.spare_until = now_ + exit_handler_time;
    stopping.explain_at = *stopping.spare_until + slow_stop;
  }
  state_.phase = stopping;
  signal_tasks(false, {attempt_.spared.begin(), attempt_.spared.end()});
  end_attempt_if_clear();
}

}  // namespace oarlock::control

#include <csignal>

#include "control/machine/diagnosis.hpp"
#include "control/machine/restart_policy.hpp"
#include "control/machine/transition.hpp"

// A job is a reservation and a sequence of runs, and a run is a sequence of attempts.
namespace oarlock::control {

void Transition::on(Begin& /*begin*/) {
  if (!state_.job.spec.owned) state_.run = {.spec = state_.job.spec.run, .active = true};
  proceed();
}

bool Transition::has_every_host() const {
  return !state_.placement.hosts.empty() && !state_.misplaced &&
         state_.host_of_agent.size() == state_.placement.hosts.size();
}

void Transition::proceed() {
  if (!has_every_host()) {
    state_.phase = Reserving{};
    Reserve reserve;
    if (needs_same_ranks(state_.run) && may_shrink(state_.job.spec.cluster)) {
      reserve.workers =
          static_cast<int>(std::ranges::count(state_.placement.tasks, "worker", &Task::role));
      announce("keeping_size",
               fmt::format("the checkpoint loads only on {}, so the gang keeps that size",
                           counted(state_.placement.world_size, "rank")),
               true);
    }
    actions_.emplace_back(reserve);
  } else if (state_.run.active) {
    choose_checkpoint();
  } else {
    state_.phase = Idle{};
  }
}

void Transition::on(Reserved& reserved) {
  if (in<Reserving>() == nullptr) return;
  state_.placement = place(state_.job.spec, std::move(reserved.allocations));
  // A new agent reads the checkpoint from the disk, where a lost one may have left stray parts.
  attempt_.saves.held.clear();
  state_.host_of_agent.clear();
  state_.misplaced = state_.must_leave = false;
  for (const auto& host : state_.placement.hosts) {
    state_.host_of_agent.emplace(host.agent, state_.host_of_agent.size());
  }
  announce("reserved",
           fmt::format("reserved room for {} on {}", counted(state_.placement.tasks.size(), "task"),
                       counted(state_.placement.hosts.size(), "host")),
           false);
  proceed();
  if (std::exchange(state_.job.state, JobState::running) == JobState::running) return;
  actions_.emplace_back(SaveJob{});
  actions_.emplace_back(ShowReserved{});
}

void Transition::on(ReserveRefused& refused) {
  if (in<Reserving>() == nullptr) return;
  Failure failure{.cause = {.kind = FailureKind::setup, .summary = refused.reason}};
  // A host that could not be replaced is the better explanation.
  if (const auto& earlier = state_.run.last_failure; earlier && state_.run.active) {
    failure.cause = earlier->cause;
    failure.cause.detail += fmt::format("The gang could not be placed again: {}", refused.reason);
  }
  state_.closing = true;
  end_run(std::move(failure));
}

void Transition::on(StartRun& start) {
  if (state_.run.active || state_.closing) return;
  state_.run = {.spec = std::move(start.spec), .active = true};
  attempt_ = {};
  announce("run_started", fmt::format("run {} started", state_.run.spec.number), false);
  if (in<Idle>() != nullptr) proceed();
}

void Transition::on(Cancel& cancel) {
  state_.closing |= cancel.ends_job;
  Run& run = state_.run;
  if (!run.active) {
    if (!state_.closing) return;
    // An owner that closes its job between runs has cancelled nothing.
    if (state_.job.state == JobState::reserving || !cancel.by_owner) {
      state_.last_outcome = {.state = cancel.preempts ? JobState::preempted : JobState::cancelled,
                             .exit_code = cancel.exit_code};
    }
    return end_job();
  }
  if (run.cancel_code) {
    if (cancel.preempts) return;
    if (is_url(run.spec.checkpoint_dir) && in_attempt()) {
      actions_.emplace_back(SendToAll{AbandonSaves{attempt_.record.number}});
    }
    if (in<Yielding>() != nullptr) return end_yielding();
    if (auto* stopping = in<Stopping>()) {
      *stopping = {.cause = stopping->cause};
      signal_tasks(true);
    }
    return;
  }
  run.cancel_code = cancel.exit_code;
  run.preempted = cancel.preempts;
  announce(run.preempted ? "preempting" : "cancelling", "asked to stop", false);
  if (run.preempted && in<Training>() != nullptr) return begin_yielding();
  if (run.preempted && in<Yielding>() != nullptr) return;
  if (in<Reserving>() != nullptr) return end_run(std::nullopt);
  if (in<Diagnosing>() != nullptr) return stop_for_failure();
  if (in_attempt() && in<Stopping>() == nullptr) stop_attempt(std::nullopt);
}

void Transition::end_attempt_if_clear() {
  if (!attempt_.busy_agents.empty()) return;
  const auto cause = std::get<Stopping>(state_.phase).cause;
  if (attempt_.examination) end_examination();
  update_straggler();
  if (!cause && !state_.run.cancel_code && !attempt_.is_cut_short()) {
    // A rank that only served was stopped, and so never returned.
    attempt_.rounds.stop_waiting();
    deliver_rounds();
  }
  commit_written_saves(true);
  state_.phase = Settling{cause};
  end_attempt_if_settled();
}

void Transition::end_attempt_if_settled() {
  if (std::ranges::any_of(attempt_.saves.pending,
                          [](const auto& entry) { return entry.second.committing; })) {
    return;
  }
  Run& run = state_.run;
  const auto cause = std::get<Settling>(state_.phase).cause;
  run.last_failure = cause ? std::optional(make_failure(state_, *cause)) : std::nullopt;
  attempt_.record.ended = now_;
  if (const auto problem = close_saves(!cause && !run.cancel_code && !attempt_.is_cut_short())) {
    run.last_failure = Failure{{.kind = FailureKind::checkpoint, .summary = *problem}};
  }
  attempt_.record.failure = run.last_failure;
  actions_.emplace_back(SaveAttempt{attempt_.record});
  if (attempt_.starting_again && !run.last_failure && !run.cancel_code) return proceed();
  if (attempt_.moving && !run.cancel_code) {
    if (run.last_failure) {
      announce("moving_after_failure", "as the gang left, " + headline(run.last_failure->cause),
               true);
    }
    if (can_move(run)) return proceed();
    run.cancel_code = 128 + SIGTERM;
    run.preempted = true;
  }
  const auto count = run.last_failure && !run.cancel_code
                         ? restart_after(run, run.last_failure->cause)
                         : std::nullopt;
  if (!count) return end_run(run.last_failure);

  ++run.restarts;
  ++run.restarts_without_checkpoint;
  const std::string from =
      run.checkpoints.empty()
          ? ""
          : fmt::format(" from checkpoint {}", run.checkpoints.back().info.number);
  announce("restarting",
           fmt::format("{}; restarting{} ({})", headline(run.last_failure->cause), from, *count),
           true);
  proceed();
}

void Transition::end_run(std::optional<Failure> failure) {
  Run& run = state_.run;
  Outcome& outcome = state_.last_outcome;
  outcome = {
      .failure = std::move(failure), .restarts = run.restarts, .attempt = attempt_.record.number};
  if (run.cancel_code) {
    outcome.state = run.preempted ? JobState::preempted : JobState::cancelled;
    outcome.exit_code = *run.cancel_code;
  } else if (outcome.failure) {
    outcome.state = JobState::failed;
    outcome.exit_code = outcome.failure->cause.exit_code;
  }
  if (!run.checkpoints.empty()) outcome.latest_checkpoint = run.checkpoints.back().path;
  if (const auto& best = run.spec.retention.best) {
    const auto ranked = rank_checkpoints(run.checkpoints, *best);
    if (!ranked.empty()) outcome.best_checkpoint = ranked[0]->path;
  }
  for (const auto& task : attempt_.record.tasks) outcome.tasks.push_back(task.name);
  if (std::exchange(run.active, false)) actions_.emplace_back(EndRun{outcome});
  if (!state_.job.spec.owned || state_.closing) return end_job();
  announce("run_ended", fmt::format("run {} {}", run.spec.number, name_of(outcome.state)), false);
  if (in<Reserving>() != nullptr) return;
  state_.phase = Idle{};
  if (state_.misplaced) proceed();
}

void Transition::end_job() {
  const Outcome& outcome = state_.last_outcome;
  state_.job.state = outcome.state;
  state_.job.ended = now_;
  state_.job.exit_code = outcome.exit_code;
  state_.job.failure = outcome.failure;
  state_.phase = Ended{};
  const bool was_stopped =
      outcome.state == JobState::cancelled || outcome.state == JobState::preempted;
  announce(std::string(name_of(outcome.state)),
           outcome.failure
               ? headline(outcome.failure->cause)
               : fmt::format("the job {}{}", was_stopped ? "was " : "", name_of(outcome.state)),
           false);
  actions_.emplace_back(EndJob{outcome});
}

}  // namespace oarlock::control

#include <csignal>

#include "world.hpp"

namespace oarlock::simulation {
namespace {

constexpr int crash_odds = 20;
// A large process takes this long to die, and its victims speak meanwhile.
constexpr Seconds longest_death{2};

}  // namespace

void ModelAgent::write_program(Process& process) {
  const Scenario& scenario = world_.scenario;
  const Task& task = process.task;
  auto& calls = process.calls;
  const auto load = [this, &process] { ask(process, false); };
  if (task.duty == Duty::evaluator) {
    calls.assign(3, load);
  } else if (task.duty == Duty::service || (scenario.workers_serve && task.rank > 0)) {
    calls.emplace_back([this, &process] {
      process.serving = true;
      world_.referee.note_at_rest(process.task, false);
      tell(TaskServing{attempt_, process.task.id});
    });
  } else {
    if (scenario.loads_at_start) calls.emplace_back(load);
    for (const Step& step : scenario.steps) {
      calls.emplace_back([this, &process] { report(process); });
      if (step.save && (step.save != SaveForm::lone_folder || task.rank == 0)) {
        calls.emplace_back([this, &process, form = *step.save] { save(process, form); });
      }
      if (step.waits) calls.emplace_back([this, &process] { ask(process, true); });
      if (step.loads) calls.emplace_back(load);
      if (!scenario.calls_should_stop) continue;
      calls.emplace_back([this, &process] {
        ++process.stop_calls;
        heed_should_stop(process);
      });
    }
    calls.emplace_back([this, &process] { finish(process); });
  }
}

void ModelAgent::go_on(Process& process) {
  later(world_.dice.delay(Seconds(0.5)), [this, &process] {
    if (process.life != Life::running || process.asked_at || crashes(process)) return;
    if (process.task.rank == 0 && world_.strikes(Fault::hang, crash_odds)) {
      return world_.referee.note_hang();
    }
    if (!process.calls.empty()) {
      const auto call = std::move(process.calls.front());
      process.calls.pop_front();
      return call();
    }
    if (!training_over_ || world_.strikes(Fault::endless_evaluator, 2)) return;
    later(Seconds(world_.dice.below(40)), [this, &process] {
      if (process.life == Life::running && !crashes(process)) finish(process);
    });
  });
}

bool ModelAgent::crashes(Process& process) {
  if (process.signalled) return false;
  const auto die_as = [&](FailureKind kind, const TaskExited& exited) {
    world_.referee.note_culprit(kind, process.task.name);
    end(process, exited, longest_death);
  };
  if (world_.strikes(Fault::exception, crash_odds)) {
    raise(process, false);
  } else if (world_.strikes(Fault::exit_code, crash_odds)) {
    die_as(calls_function_ ? FailureKind::vanished : FailureKind::error,
           {.exit = {.code = calls_function_ ? world_.dice.below(2) : 3}});
  } else if (world_.strikes(Fault::signal, crash_odds)) {
    die_as(FailureKind::signal, {.exit = {.signal = SIGSEGV}});
  } else if (world_.strikes(Fault::out_of_memory, crash_odds)) {
    die_as(FailureKind::out_of_memory, {.exit = {.signal = SIGKILL}, .out_of_memory = true});
  } else {
    return false;
  }
  world_.break_connections(false);
  return true;
}

void ModelAgent::lose_peer(bool only_servers) {
  if (!alive_) return;
  for (auto& [id, process] : processes_) {
    if (process.life != Life::running || process.task.duty == Duty::evaluator ||
        (only_servers && !process.serving) || !world_.strikes(Fault::victim, 2)) {
      continue;
    }
    if (world_.dice.one_in(2)) {
      raise(process, true);
    } else {
      end(process, {.exit = {.signal = SIGABRT}, .lost_peer = true}, Seconds(0.1));
    }
  }
}

void ModelAgent::report(Process& process) {
  send(control::Reported{attempt_, process.task.id, {{world_.now(), ++process.reports}}});
  go_on(process);
}

void ModelAgent::heed_should_stop(Process& process) {
  process.awaits_decision = !stop_at_;
  if (!stop_at_) return;
  const bool stops = *stop_at_ > 0 && process.stop_calls >= *stop_at_;
  world_.referee.note_should_stop(attempt_, process.stop_calls, stops);
  stops ? finish(process) : go_on(process);
}

void ModelAgent::save(Process& process, SaveForm form) {
  const int task = process.task.id;
  const SaveId id{attempt_, form, form == SaveForm::lone_folder ? task : 0,
                  ++process.saves[form == SaveForm::pieces ? SaveForm::state : form],
                  plan_.controller};
  if (form == SaveForm::state && task != 0) {
    tell(SaveMade{.attempt = attempt_,
                  .task = task,
                  .save = id,
                  .contribution = Contribution::none,
                  .rank_state = "generators"});
    return go_on(process);
  }
  if (process.save_failed) {
    tell(SaveMade{attempt_, task, id, Contribution::abandoned});
    return meet_failed_save(process);
  }
  // Each save is of a state that has got further.
  const Scores scores{{"loss", world_.dice.below(5)},
                      {"step", (int64_t{attempt_} << 20) + id.sequence}};
  tell(SaveMade{.attempt = attempt_,
                .task = task,
                .save = id,
                .contribution = Contribution::part,
                .scores = scores,
                .rank_state = "generators"});
  if (!is_folder(form)) held_[task] = id;
  if (plan_.run.persist_every && !is_folder(form)) {
    kept_.emplace_back(task, id);
  } else {
    write_part(task, id);
  }
  go_on(process);
}

void ModelAgent::ask(Process& process, bool only_wait) {
  process.asked_at = world_.now();
  task_of_request_[++last_request_] = process.task.id;
  tell(CheckpointWanted{attempt_, process.task.id, last_request_, only_wait});
}

void ModelAgent::meet_failed_save(Process& process) {
  process.save_failed = false;
  world_.scenario.survives_failed_saves ? go_on(process) : raise(process, false);
}

void ModelAgent::raise(Process& process, bool lost_peer) {
  process.life = Life::ending;
  if (!lost_peer) world_.referee.note_culprit(FailureKind::error, process.task.name);
  tell(TaskRaised{attempt_, process.task.id, "RuntimeError", "Traceback", lost_peer});
  // A thread that is not a daemon keeps the process alive.
  if (world_.dice.one_in(4)) return;
  later(world_.dice.delay(Seconds(5)), [this, &process, lost_peer] {
    end(process, {.exit = {.code = 1}, .lost_peer = lost_peer}, Seconds(0.1));
  });
}

void ModelAgent::finish(Process& process) {
  world_.referee.note_at_rest(process.task, true);
  if (calls_function_) {
    process.life = Life::ending;
    tell(TaskReturned{attempt_, process.task.id});
    later(world_.dice.delay(Seconds(5)), [this, &process] { end(process, {}, Seconds(0.1)); });
  } else {
    end(process, {}, Seconds(0.5));
  }
  if (process.task.rank == 0 && world_.scenario.workers_serve) world_.break_connections(true);
}

}  // namespace oarlock::simulation

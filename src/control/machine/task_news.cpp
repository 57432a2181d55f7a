#include "control/machine/diagnosis.hpp"
#include "control/machine/transition.hpp"

namespace oarlock::control {
namespace {

// Victims usually speak before the culprit's end is known, so with only them the wait is long.
constexpr Seconds wait_among_victims{5};
constexpr Seconds wait_once_cause_is_known{0.005};
constexpr Seconds evaluator_time{600};

}  // namespace

void Transition::hear(const TaskStarted& started) {
  if (std::exchange(attempt_.tasks[started.task].started, true)) return;
  AttemptRecord& record = attempt_.record;
  record.tasks[started.task].pid = started.pid;
  // An attempt is as slow as its coldest task.
  if (record.start != StartMode::cold) {
    record.start = started.mode;
    record.start_reason = started.reason;
    record.preloaded = started.preloaded;
  }
  if (std::cmp_less(++attempt_.started, attempt_.tasks.size())) return;
  actions_.emplace_back(SaveAttempt{record});
  announce("started",
           fmt::format("attempt {} started {}: {}", record.number, name_of(*record.start),
                       record.start_reason),
           false);
  if (state_.placement.world_size == 0 && in<Training>() != nullptr) announce_servers();
}

void Transition::hear(const TaskServing& serving) {
  if (attempt_.tasks[serving.task].finished ||
      std::exchange(attempt_.tasks[serving.task].serving, true) ||
      serving.task >= state_.placement.world_size) {
    return;
  }
  if (++attempt_.ranks_at_rest == state_.placement.world_size && attempt_.ranks_finished == 0 &&
      in<Training>() != nullptr) {
    announce_servers();
  }
  note_rank_at_rest(serving.task);
  require_shares(serving.task);
  check_progress();
}

void Transition::announce_servers() {
  std::string text = "the job only serves, and runs until it is cancelled:";
  for (const auto& task : attempt_.record.tasks) {
    text += fmt::format("\n  {} at {}", task.name, task.address);
  }
  announce("serving", std::move(text), true);
}

bool Transition::counts_as_failure(int task) const {
  if (in<Evaluating>() != nullptr) return state_.placement.tasks[task].duty == Duty::evaluator;
  const auto* stopping = in<Stopping>();
  return stopping == nullptr || stopping->cause;
}

void Transition::hear(const TaskReturned& returned) {
  if (attempt_.tasks[returned.task].symptom || attempt_.tasks[returned.task].finished) return;
  mark_finished(returned.task);
  check_progress();
}

void Transition::hear(const TaskRaised& raised) {
  if (attempt_.tasks[raised.task].symptom || attempt_.tasks[raised.task].finished ||
      !counts_as_failure(raised.task)) {
    return;
  }
  note_symptom(symptom_of(state_, raised), raised.task);
  check_progress();
}

void Transition::hear(const TaskExited& exited) {
  TaskStatus& status = attempt_.tasks[exited.task];
  attempt_.record.tasks[exited.task].exit = exited.exit;
  actions_.emplace_back(SaveAttemptSoon{});
  const bool clean =
      exited.exit.code == 0 && exited.exit.signal == 0 && !calls_function(state_.run.spec);
  const bool by_itself = !exited.stopped && !status.finished;
  if (by_itself && clean && !status.symptom) mark_finished(exited.task);
  mark_gone(exited.task);
  if (by_itself && status.symptom) {
    if (exited.exit.code != 0) attempt_.symptoms[*status.symptom].exit_code = exited.exit.code;
  } else if (by_itself && !clean && counts_as_failure(exited.task)) {
    note_symptom(symptom_of(state_, exited), exited.task);
  }
  check_progress();
}

void Transition::mark_finished(int task) {
  TaskStatus& status = attempt_.tasks[task];
  status.finished = true;
  --attempt_.silent;
  attempt_.evaluators_running -= state_.placement.tasks[task].duty == Duty::evaluator ? 1 : 0;
  if (task >= state_.placement.world_size) return;
  ++attempt_.ranks_finished;
  attempt_.ranks_at_rest += status.serving ? 0 : 1;
  note_rank_at_rest(task);
  require_shares(task);
  if (state_.run.spec.delivery != Delivery::rounds) return;
  attempt_.rounds.add_return(task);
  deliver_rounds();
}

void Transition::mark_gone(int task) {
  TaskStatus& status = attempt_.tasks[task];
  status.gone = true;
  ++attempt_.gone;
  attempt_.spared.erase(task);
  if (auto& examination = attempt_.examination;
      examination && examination->awaited.erase(task) > 0 && examination->awaited.empty()) {
    examination->deadline = now_;
  }
  if (status.finished) return;
  attempt_.silent -= status.symptom ? 0 : 1;
  attempt_.evaluators_running -= state_.placement.tasks[task].duty == Duty::evaluator ? 1 : 0;
}

void Transition::note_symptom(Symptom symptom, std::optional<int> task) {
  const size_t index = attempt_.symptoms.size();
  const FailureKind kind = symptom.kind;
  attempt_.failed_at = attempt_.failed_at.value_or(now_);
  attempt_.symptoms.push_back(std::move(symptom));
  const bool is_evaluator = task && state_.placement.tasks[*task].duty == Duty::evaluator;
  attempt_.only_lost_peers &= kind == FailureKind::lost_peer && !is_evaluator;
  if (task) {
    attempt_.tasks[*task].symptom = index;
    attempt_.silent -= attempt_.tasks[*task].gone ? 0 : 1;
  }
  if (auto* stopping = in<Stopping>()) {
    // Exceptions may now be the work of our own TERM. Kills and lost hosts are not.
    if (stopping->cause && kind <= FailureKind::signal &&
        kind < attempt_.symptoms[*stopping->cause].kind) {
      stopping->cause = index;
    }
    return;
  }
  // One rank may leave with any code while another is still saving.
  if (in<Yielding>() != nullptr) return;
  const Time deadline =
      now_ + (kind >= FailureKind::mismatch ? wait_among_victims : wait_once_cause_is_known);
  if (auto* diagnosing = in<Diagnosing>()) {
    diagnosing->deadline = std::min(diagnosing->deadline, deadline);
  } else {
    state_.phase = Diagnosing{deadline};
  }
}

void Transition::wait_for_culprit() { state_.phase = Diagnosing{now_ + wait_among_victims}; }

bool Transition::training_is_over() const {
  if (state_.run.spec.until == Until::lead) {
    const Saves& saves = attempt_.saves;
    return attempt_.tasks[0].finished &&
           !(saves.parts_due && saves.awaits_parts(state_.placement.world_size));
  }
  return attempt_.ranks_finished > 0 && attempt_.ranks_at_rest == state_.placement.world_size;
}

void Transition::check_progress() {
  if (in<Training>() != nullptr) {
    if (training_is_over() || std::cmp_equal(attempt_.gone, attempt_.tasks.size())) end_training();
  } else if (auto* yielding = in<Yielding>()) {
    if (!yielding->awaited_agents.empty()) return;
    const auto is_busy = [&](int task) {
      const TaskStatus& status = attempt_.tasks[task];
      return state_.placement.tasks[task].duty != Duty::service &&
             !(status.gone || status.finished || status.serving || status.symptom);
    };
    while (std::cmp_less(yielding->first_busy, attempt_.tasks.size()) &&
           !is_busy(yielding->first_busy)) {
      ++yielding->first_busy;
    }
    const bool lead_has_ended_it = training_is_over() && attempt_.evaluators_running == 0;
    if (lead_has_ended_it || std::cmp_equal(yielding->first_busy, attempt_.tasks.size()))
      end_yielding();
  } else if (in<Diagnosing>() != nullptr) {
    // Servers may notice that the lead has left before its exit is known.
    // A rank that has lost the lead will add no part to its save.
    if (attempt_.only_lost_peers) attempt_.saves.parts_due.reset();
    if (attempt_.only_lost_peers && training_is_over()) {
      attempt_.symptoms.clear();
      attempt_.failed_at.reset();
      for (auto& task : attempt_.tasks) {
        attempt_.silent += std::exchange(task.symptom, std::nullopt) && !task.gone ? 1 : 0;
      }
      end_training();
    } else if (attempt_.silent == 0) {
      stop_for_failure();
    }
  } else if (in<Evaluating>() != nullptr) {
    if (attempt_.evaluators_running == 0) stop_attempt(std::nullopt);
  } else if (auto* stopping = in<Stopping>();
             stopping != nullptr && stopping->spare_until && attempt_.spared.empty()) {
    stopping->spare_until.reset();
    signal_tasks(false);
  }
}

std::vector<int> Transition::evaluators() const {
  std::vector<int> ids;
  for (const auto& task : state_.placement.tasks) {
    // A task whose function has returned is on its way out, through its exit handlers.
    if (task.duty == Duty::evaluator || attempt_.tasks[task.id].finished) ids.push_back(task.id);
  }
  return ids;
}

void Transition::end_training() {
  announce("training_over", "training is over", false);
  if (attempt_.evaluators_running == 0) return stop_attempt(std::nullopt);
  // The evaluators are waiting for the last one.
  for (const SaveId& id : whole_in_memory()) persist(id);
  actions_.emplace_back(SendToAll{TrainingOver{attempt_.record.number}});
  attempt_.kill_services_at = now_ + state_.job.spec.grace;
  state_.phase = Evaluating{now_ + evaluator_time};
  signal_tasks(false, evaluators());
}

}  // namespace oarlock::control

#include "control/machine/transition.hpp"

namespace oarlock::control {

void Transition::on(Reported& reported) {
  if (!in_attempt() || reported.attempt != attempt_.record.number) return;
  note_sign_of_life();
  if (reported.task >= state_.placement.world_size) return;
  for (const auto& report : reported.reports) attempt_.pace.add(reported.task, report.time);
  if (const auto& best = state_.run.spec.retention.best) {
    for (const auto& report : reported.reports) {
      attempt_.saves.scores.add(reported.task, report, best->metric);
    }
    commit_written_saves();
  }
  if (attempt_.pace.is_worth_a_look(now_)) update_straggler();
  if (const auto failed_at = std::exchange(attempt_.recovering_since, std::nullopt)) {
    announce("recovered",
             fmt::format("recovered in {}, from the failure to the next report",
                         format_duration(now_ - *failed_at)),
             true);
  }
  const Delivery delivery = state_.run.spec.delivery;
  if (delivery == Delivery::none) return;
  for (auto& report : reported.reports) {
    add_automatic_metrics(reported.task, report);
    if (delivery == Delivery::rounds) {
      attempt_.rounds.add_report(reported.task, std::move(report), now_);
    } else {
      actions_.emplace_back(Round{{reported.task}, {std::move(report)}});
    }
  }
  deliver_rounds();
}

void Transition::hear(const TaskAwaited& awaited) {
  const std::string& name = state_.placement.tasks[awaited.task].name;
  if (awaited.percent > 0) {
    attempt_.awaited = {
        name, fmt::format("kept the other ranks waiting in collectives for {}% of the time",
                          awaited.percent)};
  } else if (attempt_.awaited && attempt_.awaited->task == name) {
    attempt_.awaited.reset();
  }
  update_straggler();
}

void Transition::update_straggler() {
  const auto found =
      attempt_.awaited ? attempt_.awaited : attempt_.pace.straggler(state_.placement);
  if (std::exchange(attempt_.record.straggler, found) != found) {
    actions_.emplace_back(SaveAttemptSoon{});
  }
}

// The names, and whole seconds, are Ray SGD's. The program's own values win.
void Transition::add_automatic_metrics(int task, Report& report) {
  TaskStatus& status = attempt_.tasks[task];
  const auto add = [&](const char* name, Value value) {
    if (std::ranges::find(report.values, name, &Metrics::value_type::first) ==
        report.values.end()) {
      report.values.emplace_back(name, std::move(value));
    }
  };
  const Time previous =
      std::exchange(status.last_report, report.time).value_or(attempt_.record.started);
  add("_timestamp", static_cast<int64_t>(report.time.time_since_epoch().count()));
  add("_time_this_iter_s", std::max(0.0, (report.time - previous).count()));
  add("_training_iteration", ++status.reports);
  if (!state_.run.spec.detailed_metrics) return;
  const Host& host = state_.placement.hosts[state_.placement.tasks[task].host].host;
  add("_hostname", host.name);
  add("_node_ip", host.address);
  add("_pid", attempt_.record.tasks[task].pid.value_or(0));
  add("_time_total_s", (report.time - attempt_.record.started).count());
}

void Transition::note_save_for_rounds(int task) {
  if (state_.run.spec.delivery != Delivery::rounds || task >= state_.placement.world_size) return;
  attempt_.rounds.add_save(task);
  deliver_rounds();
}

void Transition::deliver_rounds() {
  if (state_.run.spec.delivery != Delivery::rounds) return;
  const bool known = attempt_.rounds.mismatch().has_value();
  while (auto round = attempt_.rounds.next(now_)) actions_.emplace_back(std::move(*round));
  if (known || !attempt_.rounds.mismatch() || in<Stopping>() != nullptr) return;
  note_symptom({.kind = FailureKind::mismatch, .summary = *attempt_.rounds.mismatch()},
               std::nullopt);
}

}  // namespace oarlock::control

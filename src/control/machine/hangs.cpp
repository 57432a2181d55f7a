#include "control/machine/diagnosis.hpp"
#include "control/machine/stack_report.hpp"
#include "control/machine/transition.hpp"

namespace oarlock::control {
namespace {

constexpr Seconds suspicious_silence{300};
constexpr Seconds time_to_take_stacks{5};

std::optional<Seconds> fatal_silence(const State& state) {
  const auto limit = state.job.spec.hang_timeout;
  const bool is_starting = std::cmp_less(state.attempt.started, state.attempt.tasks.size());
  // A limit that suits the training loop may be shorter than preloading takes.
  return limit && is_starting ? std::max(*limit, suspicious_silence) : limit;
}

bool has_hung(const State& state, Time now) {
  const auto limit = fatal_silence(state);
  return limit && state.attempt.silence.since + *limit <= now;
}

/// When the silence will call for stacks, if it ever will.
std::optional<Time> silence_matters_at(const State& state) {
  const Attempt& attempt = state.attempt;
  const bool only_serves = attempt.ranks_at_rest == state.placement.world_size;
  std::optional<Seconds> length = fatal_silence(state);
  if (!attempt.silence.noted) {
    length = std::min(suspicious_silence, length.value_or(suspicious_silence));
  }
  return length && !only_serves ? std::optional(attempt.silence.since + *length) : std::nullopt;
}

bool has_timed_out(const Symptom& victim) {
  // A traceback quotes source lines, which may name any timeout.
  const bool raised = victim.summary.starts_with("raised ");
  const std::string words = lower_case(raised ? victim.summary : victim.detail);
  return words.find("timed out") != words.npos || words.find("timeout") != words.npos;
}

}  // namespace

void Transition::on(Printed& /*printed*/) {
  if (in_attempt()) note_sign_of_life();
}

void Transition::note_sign_of_life() {
  Silence& silence = attempt_.silence;
  const Seconds soonest =
      std::min(suspicious_silence, state_.job.spec.hang_timeout.value_or(suspicious_silence));
  silence = {now_, std::min(now_ + soonest, silence.review_at.value_or(Time::max()))};
}

void Transition::review_silence() {
  const auto due = silence_matters_at(state_);
  if (due && *due <= now_) return examine(has_hung(state_, now_));
  attempt_.silence.review_at = due;
}

void Transition::on(StacksWanted& /*wanted*/) {
  if (!in_attempt() || in<Preparing>() != nullptr) {
    actions_.emplace_back(SaveStacks{});
  } else {
    examine();
  }
}

void Transition::examine(bool all_threads) {
  if (attempt_.examination) return;
  Examination examination{++state_.requests, now_ + time_to_take_stacks};
  for (const auto& task : state_.placement.tasks) {
    const TaskStatus& status = attempt_.tasks[task.id];
    if (status.started && !status.gone) examination.awaited.insert(task.id);
  }
  if (examination.awaited.empty()) examination.deadline = now_;
  actions_.emplace_back(
      SendToAll{TakeStacks{attempt_.record.number, examination.request, all_threads}});
  attempt_.examination = std::move(examination);
}

void Transition::hear(const StackTaken& taken) {
  auto& examination = attempt_.examination;
  if (!examination || taken.request != examination->request ||
      examination->awaited.erase(taken.task) == 0) {
    return;
  }
  examination->stacks[taken.task] = taken.stack;
  if (examination->awaited.empty()) end_examination();
}

void Transition::end_examination() {
  Examination examination = std::exchange(attempt_.examination, std::nullopt).value();
  for (const int task : examination.awaited) examination.stacks[task] = {};
  const StackReport report = make_stack_report(state_, examination.stacks, now_);
  actions_.emplace_back(SaveStacks{report.groups.empty() ? std::nullopt : std::optional(report)});
  if (in<Training>() != nullptr) {
    judge_silence(report);
  } else if (const auto* diagnosing = in<Diagnosing>();
             diagnosing != nullptr && diagnosing->examined) {
    judge_victims(report);
  }
}

void Transition::judge_silence(const StackReport& report) {
  if (is_paused(report)) return note_sign_of_life();
  Silence& silence = attempt_.silence;
  const auto due = silence_matters_at(state_);
  if (!due || *due > now_) {
    silence.review_at = due;
    return;
  }
  if (has_hung(state_, now_)) {
    const std::string what =
        fmt::format("hung: there was no output, report or save for {} (--hang-timeout)",
                    format_duration(fatal_silence(state_).value()));
    note_hang(report, report.suspect ? what : "the tasks " + what);
    return stop_for_failure();
  }
  // A job that is always this quiet is told of once, unless a rank is keeping the others waiting.
  const bool is_news = !std::exchange(attempt_.warned_of_silence, true) ||
                       (report.suspect && state_.placement.world_size > 1);
  announce("silence",
           fmt::format("no output, report or save for {}; {}. `oarlock jobs stacks {}` shows where "
                       "the tasks are",
                       format_duration(suspicious_silence), report.verdict, state_.job.spec.name),
           is_news);
  silence.noted = true;
  silence.review_at = silence_matters_at(state_);
}

void Transition::note_hang(const StackReport& report, std::string summary,
                           const std::string& preface) {
  const auto& tasks = state_.placement.tasks;
  const auto suspect = std::ranges::find(tasks, report.suspect.value_or(""), &Task::name);
  const bool is_named = suspect != tasks.end() && !attempt_.tasks[suspect->id].symptom;
  Symptom symptom = is_named ? about(state_, suspect->id) : Symptom{};
  symptom.kind = FailureKind::hang;
  symptom.summary = std::move(summary);
  symptom.detail = preface + summarise(report);
  // As timeout(1) exits.
  symptom.exit_code = 124;
  note_symptom(std::move(symptom), is_named ? std::optional(suspect->id) : std::nullopt);
}

// Ranks that gave up on a collective do not know whom they waited for.
void Transition::examine_or_stop_for_failure() {
  auto& diagnosing = std::get<Diagnosing>(state_.phase);
  if (diagnosing.examined || !attempt_.only_lost_peers || attempt_.ranks_finished > 0) {
    return stop_for_failure();
  }
  diagnosing = {now_ + time_to_take_stacks, true};
  examine();
}

void Transition::judge_victims(const StackReport& report) {
  if (!attempt_.only_lost_peers || report.groups.empty()) return stop_for_failure();
  Symptom& victim = attempt_.symptoms[0];
  if (report.suspect && !is_paused(report) && has_timed_out(victim)) {
    note_hang(report, fmt::format("hung: {} timed out waiting for it", victim.task),
              headline(victim) + "\n");
  } else {
    victim.detail += (victim.detail.ends_with('\n') ? "" : "\n") + summarise(report);
  }
  stop_for_failure();
}

}  // namespace oarlock::control

#include "referee.hpp"

#include <algorithm>

#include "model_agent.hpp"

namespace oarlock::simulation {

using namespace control;

Referee::Referee(const Scenario& scenario)
    : scenario_(scenario), run_{scenario.spec.run, !scenario.spec.owned} {
  for (const auto& role : scenario.spec.roles) {
    world_size_ += role.duty == Duty::ranked ? role.count : 0;
  }
}

void Referee::note_culprit(FailureKind kind, const std::string& subject) {
  attempt_.culprits.emplace(kind, subject);
}

void Referee::note_at_rest(const Task& task, bool finished) {
  if (task.rank >= 0) attempt_.at_rest.insert(task.rank);
  attempt_.lead_finished |= finished && task.rank == 0;
}

void Referee::note_should_stop(int attempt, uint64_t call, bool answer) {
  if (attempt != attempt_.number) return;
  require(attempt_.should_stop.try_emplace(call, answer).first->second == answer,
          "ranks got different answers from the same call to should_stop()");
  attempt_.stopped_early |= answer;
}

bool Referee::is_stale(const Event& event) const {
  if (const auto* heard = std::get_if<Heard>(&event)) {
    const int attempt = std::visit([](const auto& news) { return news.attempt; }, heard->news);
    return attempt < attempt_.number || attempt_.ended || lost_.contains(heard->agent);
  }
  if (const auto* reported = std::get_if<Reported>(&event)) {
    return reported->attempt < attempt_.number || attempt_.ended;
  }
  return holds_alternative<HostLost>(event) || holds_alternative<CommitEnded>(event);
}

void Referee::see(const Event& event) {
  std::visit(Overloaded{[&](const Heard& heard) { see_news(heard); },
                        [&](const CommitEnded& ended) { see_commit(ended); },
                        [&](const Reported& reported) { attempt_.reporters.insert(reported.task); },
                        [&](const StartRun& start) { run_ = {start.spec, true}; },
                        [&](const Cancel& cancel) {
                          if (!std::exchange(run_.cancelled, true))
                            run_.preempted = cancel.preempts;
                        },
                        [&](const Move&) { attempt_.may_move = true; },
                        [&](const Reserved&) { move_is_due_ = false; },
                        [&](const ReserveRefused&) { run_.refused = true; },
                        [&](const HostLost& lost) {
                          lost_.insert(lost.agent);
                          attempt_.lost_a_host = true;
                          note_vacated(lost.agent);
                          note_culprit(FailureKind::lost_host, host_name(lost.agent));
                        },
                        [](const auto&) {}},
             event);
}

void Referee::judge(const Action& action) {
  require(!ended_, "something was done after the job had ended");
  std::visit(
      [this](const auto& what) {
        if constexpr (requires { this->check(what); }) this->check(what);
      },
      action);
}

void Referee::check(const Send& send) {
  if (const auto* given = std::get_if<CheckpointGiven>(&send.message)) {
    check_answer(send.agent, *given);
  }
  const auto* plan = std::get_if<Prepare>(&send.message);
  if (plan == nullptr) return;
  if (plan->attempt != attempt_.number) begin_attempt(plan->attempt);
  require(!lost_.contains(send.agent), "an attempt was placed on a lost host");
  occupied_.insert(send.agent);
}

void Referee::begin_attempt(int number) {
  require(number == attempt_.number + 1, "attempt numbers do not count up");
  require(occupied_.empty(), "two attempts are alive");
  require(run_.active && !run_.cancelled, "an attempt began that nobody wants");
  check_saves_are_over();
  require(!move_is_due_, "an attempt began on hosts that the gang was to leave");
  if (run_.attempts++ > 0) {
    require(attempt_.restart_announced || attempt_.may_move, "an attempt began for no reason");
  }
  run_.restart_is_due = false;
  attempt_ = {.number = number, .start = newest_[run_.spec.number]};
  attempt_.keeps_in_memory = run_.spec.persist_every.has_value();
}

void Referee::check(const Announce& announce) {
  move_is_due_ |= announce.kind == "moving";
  if (announce.kind != "restarting") return;
  require(run_.restart_is_due, "the policy allows no restart");
  require(!attempt_.stopped_early, "a move used up a restart");
  attempt_.restart_announced = true;
  ++run_.restarts;
  ++run_.restarts_since_commit;
}

void Referee::check(const SaveAttempt& save) {
  const AttemptRecord& record = save.record;
  require(record.checkpoint == attempt_.start, "the attempt did not start from the newest");
  if (!record.ended) return;
  require(!std::exchange(attempt_.ended, true), "an attempt ended twice");
  if (!record.failure || run_.cancelled) return;
  const Symptom& cause = record.failure->cause;
  require(
      cause.kind == FailureKind::hang
          ? attempt_.has_hung
          : attempt_.culprits.contains({cause.kind, cause.task.empty() ? cause.host : cause.task}),
      "the blame fell on something that was not the cause");
  run_.restart_is_due = deserves_restart(cause.kind);
}

bool Referee::deserves_restart(FailureKind kind) {
  const RunSpec& spec = run_.spec;
  if (kind == FailureKind::setup || kind == FailureKind::checkpoint) return false;
  if (spec.max_restarts) return run_.restarts < *spec.max_restarts;
  if (kind == FailureKind::error && !spec.retry_exceptions) return false;
  if (spec.max_retries) return run_.restarts < *spec.max_retries;
  return run_.restarts_since_commit < 3 && (calls_function(spec) || !attempt_.start.empty() ||
                                            (run_.has_loaded && !newest_[spec.number].empty()));
}

void Referee::check(const Round& round) {
  if (run_.spec.delivery != Delivery::rounds) return;
  ++attempt_.rounds;
  require(std::ranges::equal(round.ranks, attempt_.reporters), "a round lacks a rank");
  for (const auto& report : round.reports) {
    require(report.index == attempt_.rounds, "a round is out of order");
  }
}

void Referee::check(const EndRun& end) {
  require(std::exchange(run_.active, false), "a run ended twice");
  require(occupied_.empty(), "a run ended with tasks alive");
  check_saves_are_over();
  const JobState state = end.outcome.state;
  require((state == JobState::cancelled) == (run_.cancelled && !run_.preempted) ||
              (state == JobState::preempted && attempt_.may_move),
          "a cancel was missed, or made up");
  require(state == JobState::preempted ? run_.preempted || attempt_.may_move : !run_.preempted,
          "a preemption was missed, or made up");
  require((state == JobState::succeeded) == (end.outcome.exit_code == 0), "a wrong exit code");
  require(!run_.restart_is_due || run_.cancelled || run_.refused || state == JobState::preempted,
          "the policy asks for a restart");
  if (state == JobState::succeeded) check_success();
}

void Referee::check_success() {
  const bool all = run_.spec.until == Until::all;
  require(run_.attempts > 0 && attempt_.lead_finished && !attempt_.stopped_early &&
              (!all || attempt_.at_rest.size() == world_size_),
          "the run succeeded though training had not ended");
  check_last_save();
  if (run_.spec.delivery == Delivery::rounds && (all || scenario_.workers_serve)) {
    require(attempt_.rounds == std::ssize(scenario_.steps), "a round was never delivered");
  }
}

void Referee::check(const EndJob& /*end*/) {
  require(occupied_.empty() && !run_.active, "the job ended in the middle of a run");
  ended_ = true;
}

}  // namespace oarlock::simulation

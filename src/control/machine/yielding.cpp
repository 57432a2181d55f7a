#include "control/machine/diagnosis.hpp"
#include "control/machine/restart_policy.hpp"
#include "control/machine/transition.hpp"

namespace oarlock::control {

void Transition::on(Move& move) {
  if (in<Reserving>() != nullptr || state_.closing) return;
  if (!move.urgent && needs_same_ranks(state_.run)) {
    return announce("keeping_size",
                    move.reason + "; the gang does not grow, since its checkpoint would not load",
                    true);
  }
  state_.misplaced = true;
  state_.must_leave |= move.urgent;
  const bool is_movable = !state_.run.active || can_move(state_.run);
  const std::string plan =
      !move.urgent ? "the gang grows when it can without losing work"
      : is_movable ? "placing the gang again"
                   : "the gang stays while its program has not asked to load a checkpoint";
  announce("moving", fmt::format("{}; {}", move.reason, plan), true);
  if (in<Idle>() != nullptr) return proceed();
  if (in<Preparing>() != nullptr && is_movable) {
    attempt_.moving = true;
    stop_attempt(std::nullopt);
  } else if (in<Training>() != nullptr && (is_movable || move.urgent)) {
    begin_move();
  }
}

void Transition::begin_move() {
  attempt_.moving = true;
  begin_yielding();
}

void Transition::begin_yielding() {
  const int request = ++state_.requests;
  state_.phase = Yielding{now_ + state_.job.spec.grace, request, attempt_.busy_agents};
  actions_.emplace_back(SendToAll{CountCalls{attempt_.record.number, request}});
  persist_if_due();
}

void Transition::hear(int agent, const CallsCounted& counted) {
  auto* yielding = in<Yielding>();
  if (yielding == nullptr || counted.request != yielding->request ||
      yielding->awaited_agents.erase(agent) == 0) {
    return;
  }
  yielding->calls = std::max(yielding->calls, counted.calls);
  if (!yielding->awaited_agents.empty()) return;
  const int attempt = attempt_.record.number;
  const Run& run = state_.run;
  // A program that would not save first is stopped only if it must leave, and can start again.
  const bool is_forced = state_.must_leave && can_move(run);
  const bool is_pointless = training_is_over() || (yielding->calls == 0 && !is_forced);
  if (is_pointless && !run.cancel_code && attempt_.symptoms.empty()) {
    actions_.emplace_back(SendToAll{StopAt{attempt}});
    attempt_.moving = false;
    state_.phase = Training{};
    note_sign_of_life();
  } else if (yielding->calls == 0) {
    return end_yielding();
  } else {
    actions_.emplace_back(SendToAll{StopAt{attempt, yielding->calls + 1}});
    announce("yielding",
             fmt::format("should_stop() is turning true, and the tasks have {} to save and leave",
                         format_duration(state_.job.spec.grace)),
             true);
  }
  check_progress();
}

void Transition::end_yielding() {
  const auto& yielding = std::get<Yielding>(state_.phase);
  const bool were_told = yielding.calls > 0 && yielding.awaited_agents.empty();
  // Unless the ranks were told to stop, a failure is one like any other.
  if (!were_told && !attempt_.symptoms.empty()) attempt_.moving = false;
  // A rank that loses a peer which left as it was asked to has not failed.
  if (attempt_.symptoms.empty() || (were_told && attempt_.only_lost_peers)) {
    return stop_attempt(std::nullopt);
  }
  // The task that these lost may still be on its way out.
  if (attempt_.only_lost_peers && attempt_.silent > 0 && !state_.run.cancel_code) {
    return wait_for_culprit();
  }
  stop_for_failure();
}

}  // namespace oarlock::control

#include "control/machine/save_rules.hpp"
#include "control/machine/transition.hpp"

// A save of rank 0's state also keeps the generators and scores of the other ranks, which may make
// the call a little later or never. Its commit waits for them, and no task waits for that.
namespace oarlock::control {
namespace {

/// For a rank that has not yet shown whether it makes the call, and for one that made the last.
constexpr Seconds wait_for_unknown_rank{1};
constexpr Seconds wait_for_known_rank{10};
/// After a fault, before the ranks that are left are stopped.
constexpr Seconds wait_after_fault{0.25};
/// How far a rank may be ahead of rank 0 and still have its calls kept.
constexpr size_t most_early_calls = 1000;

}  // namespace

void Transition::note_call(const SaveMade& made) {
  Saves& saves = attempt_.saves;
  if (made.task >= state_.placement.world_size && made.save.form != SaveForm::lone_folder) return;
  if (made.save.form == SaveForm::state) saves.last_state_call[made.task] = made.save.sequence;
  state_.run.other_ranks_save |= made.task > 0 && made.save.form == SaveForm::state;
  if (saves.closed.contains(made.save)) return;
  saves.calls[made.save].try_emplace(made.task, made.rank_state, made.step,
                                     made.told_scores.value_or(made.reported_scores));
  if (saves.calls.size() > most_early_calls) {
    // Ranks that call far more often than rank 0 does.
    const auto last = std::prev(saves.calls.end());
    if (!saves.pending.contains(last->first)) saves.calls.erase(last);
  }
}

Seconds Transition::patience_for(const SaveId& id, const PendingSave& save) const {
  const Saves& saves = attempt_.saves;
  const auto calls = saves.calls.find(id);
  // A program in C++ has no generators to wait for.
  if (id.form != SaveForm::state || calls == saves.calls.end() || !calls->second.contains(0) ||
      calls->second.at(0).rank_state.empty()) {
    return {};
  }
  Seconds patience{};
  for (int rank = 1; rank < state_.placement.world_size; ++rank) {
    if (calls->second.contains(rank) || is_at_rest(attempt_.tasks[rank])) continue;
    const auto last = saves.last_state_call.find(rank);
    if (last != saves.last_state_call.end() && last->second > saves.last_call_missed) {
      return wait_for_known_rank;
    }
    if (saves.last_numbered == 0 || saves.scores.may_yet_report(rank, save.info.step)) {
      patience = wait_for_unknown_rank;
    }
  }
  return patience;
}

bool Transition::spares_late_ranks() const {
  const Saves& saves = attempt_.saves;
  const auto lead = saves.last_state_call.find(0);
  if (!state_.run.other_ranks_save || lead == saves.last_state_call.end() ||
      now_ >= attempt_.failed_at.value_or(Time()) + wait_after_fault) {
    return false;
  }
  for (int rank = 1; rank < state_.placement.world_size; ++rank) {
    const TaskStatus& status = attempt_.tasks[rank];
    const auto last = saves.last_state_call.find(rank);
    const bool is_late = last == saves.last_state_call.end() || last->second < lead->second;
    if (is_late && !status.gone && !status.symptom && !is_at_rest(status)) return true;
  }
  return false;
}

void Transition::commit_written_saves(bool without_waiting) {
  Saves& saves = attempt_.saves;
  saves.late_ranks_due.reset();
  while (!saves.written.empty()) {
    const auto [id, since] = saves.written.front();
    if (const auto found = saves.pending.find(id); found != saves.pending.end()) {
      const Seconds patience = patience_for(id, found->second);
      if (!without_waiting && since + patience > now_) {
        saves.late_ranks_due = since + patience;
        return;
      }
      if (patience == wait_for_known_rank) saves.last_call_missed = id.sequence;
    }
    saves.written.pop_front();
    if (saves.pending.contains(id)) commit(id);
  }
}

}  // namespace oarlock::control

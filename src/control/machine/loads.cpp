#include <ranges>

#include "control/machine/save_rules.hpp"
#include "control/machine/transition.hpp"

// Which checkpoint a task gets, and when.
namespace oarlock::control {

void Transition::hear(const CheckpointWanted& wanted) {
  Saves& saves = attempt_.saves;
  const bool is_ranked = wanted.task < state_.placement.world_size;
  const auto own = saves.last_of_task.find(wanted.task);
  const bool has_saved =
      own != saves.last_of_task.end() && saves.stage_of_task[wanted.task] == wanted.stage;
  Waiter waiter{agent_of(wanted.task),
                wanted,
                {},
                !is_ranked || wanted.only_wait || wanted.newest || has_saved};
  if (own != saves.last_of_task.end() && waiter.wants_newest) {
    waiter.saves = {own->second};
  } else if (waiter.wants_newest) {
    for (const auto& [id, save] : saves.pending) {
      if (save.made.size() == parts_of(id, state_.placement) && !save.deferred) {
        waiter.saves.push_back(id);
      }
    }
  }
  // An evaluator that keeps asking must not have every save written.
  if (waiter.wants_newest && (is_ranked || wanted.only_wait)) persist_for(waiter);
  Run& run = state_.run;
  run.loads_checkpoints |= is_ranked && !wanted.only_wait;
  const auto start = start_of_stage(wanted.stage);
  if (run.start && (start || run.start->own) && is_ranked && !wanted.only_wait && !has_saved &&
      saves.resumed_stages.insert(wanted.stage).second) {
    // The reports of every stage stand up to the newest checkpoint of any.
    attempt_.record.resumed_at = run.start->info.step;
    actions_.emplace_back(ResumeReports{(start ? start : run.start)->info.step});
    actions_.emplace_back(SaveAttempt{attempt_.record});
  }
  if (!answer(waiter)) saves.waiters.push_back(std::move(waiter));
}

int64_t Transition::step_of_save(const SaveMade& made) {
  auto& resumed_at = attempt_.record.resumed_at;
  if (!resumed_at || !state_.run.start || made.task >= state_.placement.world_size)
    return made.step;
  const CheckpointInfo& start = state_.run.start->info;
  const bool is_further = std::ranges::any_of(counters_of(made.scores), [&](const auto& counter) {
    return start.scores.contains(counter.first) && start.scores.at(counter.first) < counter.second;
  });
  // The run has made one report after each save, and its state has now got further with none. So
  // the report that followed the checkpoint is not made again, and must stand.
  if (is_further && attempt_.saves.last_of_task.empty() && made.step == *resumed_at &&
      made.step + 1 == start.number + start.unwritten) {
    ++*resumed_at;
    actions_.emplace_back(SaveAttempt{attempt_.record});
  }
  // A stage that had ended may also be trained further, after the reports of those that followed.
  if (made.step < *resumed_at) actions_.emplace_back(ResumeReports{*resumed_at});
  return std::max(made.step, *resumed_at);
}

std::optional<CheckpointRef> Transition::start_of_stage(const std::string& stage) const {
  const Run& run = state_.run;
  if (!run.start) return std::nullopt;
  if (run.start->own && run.start->info.stage == stage) return run.start;
  for (const auto& one : std::views::reverse(run.checkpoints)) {
    if (run.start->own && one.info.number < run.start->info.number && one.info.stage == stage) {
      return one;
    }
  }
  const auto& given = run.start->own ? run.given : run.start;
  return given && (stage.empty() || stage == given->info.stage) ? given : std::nullopt;
}

void Transition::answer_waiters() {
  std::erase_if(attempt_.saves.waiters, [&](const Waiter& waiter) { return answer(waiter); });
}

bool Transition::answer(const Waiter& waiter) {
  Saves& saves = attempt_.saves;
  const Run& run = state_.run;
  CheckpointGiven given{attempt_.record.number, waiter.wanted.request};
  for (const auto& id : waiter.saves) {
    if (waiter.wanted.only_wait && saves.failed.contains(id)) {
      given.failure = saves.failed.at(id).reason;
    }
    if (saves.closed.contains(id)) continue;
    const auto absent = absent_from(id);
    if (!absent) return false;
    given.failure = lacks_part(id, state_.placement.tasks[*absent]);
  }
  const CheckpointWanted& wanted = waiter.wanted;
  const bool takes_any_stage =
      wanted.only_wait || (wanted.task >= state_.placement.world_size && wanted.stage.empty());
  const auto newest = std::find_if(
      run.checkpoints.rbegin(), run.checkpoints.rend(),
      [&](const auto& one) { return takes_any_stage || one.info.stage == wanted.stage; });
  given.checkpoint = waiter.wants_newest && newest != run.checkpoints.rend()
                         ? *newest
                         : start_of_stage(wanted.stage);
  if (given.checkpoint && given.checkpoint->own && !waiter.wanted.only_wait) {
    saves.in_use[waiter.wanted.task] = given.checkpoint->info.number;
  }
  actions_.emplace_back(Send{waiter.agent, std::move(given)});
  return true;
}

// Waiters are looked at again only if a save has just become hopeless, since there may be
// thousands.
void Transition::note_rank_at_rest(int task) {
  // A state is awaited before it is pending, by ranks that are ahead of rank 0.
  bool is_news = task == 0;
  for (auto& [id, save] : attempt_.saves.pending) {
    if (!has_part_in(task, id, state_.placement) || save.made.contains(task)) continue;
    is_news |= save.absent.empty();
    save.absent.insert(task);
  }
  if (is_news) answer_waiters();
  commit_written_saves();
  if (task == 0 && attempt_.tasks[0].finished && state_.run.spec.until == Until::lead &&
      attempt_.saves.awaits_parts(state_.placement.world_size)) {
    attempt_.saves.parts_due = now_ + state_.job.spec.grace;
  }
}

std::optional<int> Transition::absent_from(const SaveId& id) const {
  const auto save = attempt_.saves.pending.find(id);
  if (save == attempt_.saves.pending.end()) {
    return is_at_rest(attempt_.tasks[0]) ? std::optional(0) : std::nullopt;
  }
  const auto& absent = save->second.absent;
  return absent.empty() ? std::nullopt : std::optional(*absent.begin());
}

}  // namespace oarlock::control

#include "control/machine/save_rules.hpp"
#include "control/machine/transition.hpp"

// Under --persist-every, agents keep each part in memory until it is released or they are told to
// write it. They write what they still keep before they clear, so no end or fault needs an order.
namespace oarlock::control {

void Transition::note_part_in_memory(const SaveId& id, int task) {
  Saves& saves = attempt_.saves;
  const PendingSave& save = saves.pending.at(id);
  if (!save.deferred) {
    actions_.emplace_back(Send{agent_of(task), PersistSave{id.attempt, task, id}});
  }
  if (save.made.size() < parts_of(id, state_.placement)) return;
  // Only now that every rank has this one can the one before be spared, unless it ends a stage.
  for (const SaveId& other : whole_in_memory()) {
    const PendingSave& earlier = saves.pending.at(other);
    if (earlier.order >= save.order) continue;
    earlier.info.stage == save.info.stage ? close_save(other) : persist(other);
  }
  persist_if_due();
}

std::vector<SaveId> Transition::whole_in_memory() const {
  std::vector<SaveId> whole;
  for (const auto& [id, save] : attempt_.saves.pending) {
    if (save.deferred && save.made.size() == parts_of(id, state_.placement)) whole.push_back(id);
  }
  return whole;
}

void Transition::persist_if_due() {
  Saves& saves = attempt_.saves;
  const Run& run = state_.run;
  saves.persist_due.reset();
  if (!run.spec.persist_every || !in_attempt()) return;
  const auto whole = whole_in_memory();
  const bool is_writing = std::ranges::any_of(saves.pending, [&](const auto& entry) {
    return is_kept_in_memory(entry.first, run.spec) && !entry.second.deferred;
  });
  if (whole.empty() || is_writing) return;
  // A run's first save is written at once, so that a fault in it shows at once.
  const Time due = saves.next_persist.value_or(
      run.checkpoints.empty() ? now_ : attempt_.record.started + *run.spec.persist_every);
  // A machine that is being taken back may go before its tasks have left.
  if (due <= now_ || in<Yielding>() != nullptr) return persist(whole.back());
  saves.persist_due = due;
}

void Transition::persist_for(Waiter& waiter) {
  // The task's own save may have made way for a newer one.
  for (const auto& [id, save] : attempt_.saves.pending) {
    if (is_kept_in_memory(id, state_.run.spec) &&
        save.made.size() == parts_of(id, state_.placement)) {
      waiter.saves.push_back(id);
    }
  }
  for (const SaveId& id : waiter.saves) {
    const auto found = attempt_.saves.pending.find(id);
    if (found != attempt_.saves.pending.end() && found->second.deferred) persist(id);
  }
}

void Transition::persist(const SaveId& id) {
  PendingSave& save = attempt_.saves.pending.at(id);
  save.deferred = false;
  attempt_.saves.next_persist = now_ + state_.run.spec.persist_every.value();
  for (const int task : save.made) {
    actions_.emplace_back(Send{agent_of(task), PersistSave{id.attempt, task, id}});
  }
}

}  // namespace oarlock::control

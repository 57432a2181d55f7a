#include "control/machine/transition.hpp"

namespace oarlock::control {

void Transition::hear(const ShareTaken& taken) {
  const auto [entry, is_first] =
      attempt_.readers.try_emplace(taken.dataset, Readers{{}, taken.fingerprint, taken.task});
  Readers& readers = entry->second;
  readers.is_sample = taken.is_sample;
  const bool is_new_reader = readers.ranks.insert(taken.task).second;
  if (is_new_reader && taken.fingerprint != readers.fingerprint) {
    fail_for_share(
        taken.task,
        fmt::format("found other rows in dataset '{}', or another order, than {} did, so their "
                    "shares would not add up; give every rank the same data and seed, or pass "
                    "split=False if each has its own rows already",
                    taken.dataset, state_.placement.tasks[readers.first].name));
  }
  if (!taken.start.empty() && !readers.start) readers.start = {taken.start, taken.task};
  if (!taken.start.empty() && taken.start != readers.start->first) {
    fail_for_share(
        taken.task,
        fmt::format("began dataset '{}' at {}, but {} at {}; a load restores the position, so load "
                    "the checkpoint on every rank",
                    taken.dataset, taken.start, state_.placement.tasks[readers.start->second].name,
                    readers.start->first));
  }
  for (int task = 0; is_first && task < state_.placement.world_size; ++task) {
    if (attempt_.tasks[task].finished || attempt_.tasks[task].serving) require_shares(task);
  }
  check_progress();
}

void Transition::require_shares(int task) {
  for (const auto& [name, readers] : attempt_.readers) {
    if (readers.ranks.contains(task) || readers.is_sample) continue;
    fail_for_share(
        task,
        fmt::format("never asked for its share of dataset '{}', which {} reads, so those rows "
                    "would be left out; ask on every rank, or pass split=False for a lone reader",
                    name, state_.placement.tasks[readers.first].name));
  }
}

void Transition::fail_for_share(int task, std::string summary) {
  if (in<Training>() == nullptr) return;
  const Task& subject = state_.placement.tasks[task];
  note_symptom({.kind = FailureKind::mismatch,
                .task = subject.name,
                .rank = subject.rank,
                .host = state_.placement.hosts[subject.host].host.name,
                .summary = std::move(summary)},
               std::nullopt);
}

}  // namespace oarlock::control

#pragma once

#include <algorithm>

#include "model/messages.hpp"

namespace oarlock::control {

/// A save that has been neither committed nor given up.
struct PendingSave {
  /// Its place among the attempt's saves.
  int64_t order = 0;
  Time since;
  /// Tasks that handed in a part, or gave up on theirs.
  std::set<int> made;
  /// Tasks with nothing more to come.
  std::set<int> settled;
  /// Ranks that finished, or began to serve, without handing in their part.
  std::set<int> absent;
  std::map<int, std::vector<FileEntry>> parts;
  CheckpointInfo info;
  bool abandoned = false;
  bool committing = false;
  std::optional<std::string> failure;
};

/// Which saves are over. Each form's saves end roughly in order, so this stays small.
class ClosedSaves {
 public:
  void insert(const SaveId& save) {
    int64_t& floor = floors_[line(save)];
    above_.insert(save);
    for (SaveId next = line(save); next.sequence = floor + 1, above_.erase(next) > 0;) ++floor;
  }
  bool contains(const SaveId& save) const {
    const auto floor = floors_.find(line(save));
    return (floor != floors_.end() && save.sequence <= floor->second) || above_.contains(save);
  }

 private:
  static SaveId line(const SaveId& save) { return {save.attempt, save.form, save.owner, 0}; }

  std::map<SaveId, int64_t> floors_;
  std::set<SaveId> above_;
};

/// A task that has asked for a checkpoint, and the saves that must be over first.
struct Waiter {
  int agent = 0;
  CheckpointWanted wanted;
  std::vector<SaveId> saves;
  bool wants_newest = false;
};

struct FailedSave {
  int64_t order = 0;
  std::string reason;
};

/// One attempt's saves and loads.
struct Saves {
  std::map<SaveId, PendingSave> pending;
  ClosedSaves closed;
  int64_t opened = 0;
  int64_t last_committed = 0;
  std::map<SaveId, FailedSave> failed;
  std::map<int, SaveId> last_of_task;
  std::vector<Waiter> waiters;
  /// The checkpoint that each task last loaded, which is not pruned from under it.
  std::map<int, int64_t> in_use;
  /// Saves of which an agent still has a part in memory.
  std::set<SaveId> held;
  /// The attempt's first checkpoint had a score, so each is known to carry its own.
  bool scores_come_first = false;
  bool lead_saved_state = false;
  /// The first task besides rank 0 to call save_checkpoint, and when.
  std::optional<std::pair<int, Time>> other_saver;
  bool warned = false;
  /// Under --until lead, how long the other ranks have to add their parts to the lead's last save.
  std::optional<Time> parts_due;

  /// Whether a save that the lead has made awaits only ranks that are still at work.
  bool awaits_parts(int ranks) const {
    return std::ranges::any_of(pending, [&](const auto& entry) {
      const auto& [id, save] = entry;
      return (id.form == SaveForm::shards || id.form == SaveForm::folder) &&
             save.made.contains(0) && std::ssize(save.made) < ranks && save.absent.empty() &&
             !save.abandoned;
    });
  }
};

}  // namespace oarlock::control

#pragma once

#include <algorithm>

#include "control/machine/reported_scores.hpp"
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
  std::map<int, WrittenPart> parts;
  CheckpointInfo info;
  bool abandoned = false;
  /// Under --persist-every, its agents have not been told to write it.
  bool deferred = false;
  bool committing = false;
  bool has_told_scores = false;
  /// The checksums of its files.
  std::string contents;
  std::optional<std::string> failure;
};

/// A set that stays small, since it keeps only the ends of each run of consecutive saves.
class SaveSet {
 public:
  void insert(const SaveId& save) {
    if (contains(save)) return;
    SaveId neighbour = save;
    ++neighbour.sequence;
    const auto later = runs_.extract(neighbour);
    const int64_t last = later ? later.mapped() : save.sequence;
    neighbour.sequence -= 2;
    (contains(neighbour) ? std::prev(runs_.upper_bound(neighbour))->second : runs_[save]) = last;
  }
  bool contains(const SaveId& save) const {
    const auto after = runs_.upper_bound(save);
    if (after == runs_.begin()) return false;
    const auto& [first, last] = *std::prev(after);
    return first.form == save.form && first.owner == save.owner && save.sequence <= last;
  }

 private:
  /// The last sequence number of each run, by its first save.
  std::map<SaveId, int64_t> runs_;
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
  SaveSet closed;
  /// Those that were closed without a commit.
  SaveSet dropped;
  int64_t opened = 0;
  int64_t numbered = 0;
  /// The orders of the newest saves that have been given a number, and that have been committed.
  int64_t last_numbered = 0;
  int64_t last_committed = 0;
  std::map<SaveId, FailedSave> failed;
  std::map<int, SaveId> last_of_task;
  std::vector<Waiter> waiters;
  /// The checkpoint that each task last loaded, which is not pruned from under it.
  std::map<int, int64_t> in_use;
  /// How many parts of each save the agents still have in memory.
  std::map<SaveId, size_t> held;
  /// The last call of save_checkpoint() in which a task had no pieces, and that task.
  std::pair<int64_t, int> last_without_pieces;
  /// Calls of save_checkpoint() that raised before their form was known.
  std::set<int64_t> raised_calls;
  /// Why the ranks' calls can no longer be matched with each other.
  std::optional<std::string> misaligned;
  /// Under --persist-every, when the next save is to be written, and whether one is waiting for it.
  std::optional<Time> next_persist;
  std::optional<Time> persist_due;
  /// By task, for each save that is not closed. They may come before the save is pending.
  std::map<SaveId, std::map<int, SaveCall>> calls;
  /// Saves whose parts are all written, and since when, in the order of their commits.
  std::deque<std::pair<SaveId, Time>> written;
  std::optional<Time> late_ranks_due;
  /// Each rank's last call of save_checkpoint(), and the last for which some rank never came.
  std::map<int, int64_t> last_state_call;
  int64_t last_call_missed = 0;
  ReportedScores scores;
  /// The stage of each task's last save, and the stages whose checkpoints have been loaded.
  std::map<int, std::string> stage_of_task;
  std::set<std::string> resumed_stages;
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
      return needs_every_rank(id.form) && save.made.contains(0) && std::ssize(save.made) < ranks &&
             save.absent.empty() && !save.abandoned;
    });
  }
};

}  // namespace oarlock::control

#pragma once

#include <compare>
#include <set>

#include "spec/job_spec.hpp"

namespace oarlock {

using Time = std::chrono::sys_time<Seconds>;

/// Which call made a checkpoint. `lone_folder` is checkpoint_dir(all_ranks=False), and `pieces` is
/// save_checkpoint() with a state that holds sharded tensors or per_rank() values.
OARLOCK_ENUM(SaveForm, state, shards, folder, lone_folder, pieces)

constexpr bool is_folder(SaveForm form) {
  return form == SaveForm::folder || form == SaveForm::lone_folder;
}

constexpr bool needs_every_rank(SaveForm form) {
  return form != SaveForm::state && form != SaveForm::lone_folder;
}

/// Forms that one function saves, and one loads, give the same value here.
constexpr SaveForm family_of(SaveForm form) {
  return form == SaveForm::pieces ? SaveForm::state : is_folder(form) ? SaveForm::folder : form;
}

/// Names a save on every machine. The k-th call of a function is the same save on every rank.
struct SaveId {
  int attempt = 0;
  SaveForm form = SaveForm::state;
  /// The task, for a lone folder; otherwise 0.
  int owner = 0;
  /// From 1.
  int64_t sequence = 0;
  /// Random, and new each time that a job is started or resumed. Empty in format 1.
  std::string controller;
  OARLOCK_FIELDS(controller, attempt, form, owner, sequence)
  auto operator<=>(const SaveId&) const = default;
};

/// For each earlier controller of a job, the number of its last checkpoint that has been taken
/// into account.
using Lineage = std::map<std::string, int64_t>;

/// The finite numbers by which checkpoints can be ranked.
using Scores = std::map<std::string, double>;
/// A program that makes up a name for each report must not make every checkpoint larger.
constexpr size_t max_scores = 1024;

struct FileEntry {
  /// Relative; a folder's ends in '/'.
  std::string name;
  uint64_t size = 0;
  std::string xxh3;
  OARLOCK_FIELDS(name, size, xxh3)
};

/// What one task has put into a store for a save.
struct WrittenPart {
  std::vector<FileEntry> files;
  /// For the form `pieces`, its entry of the checkpoint's index, as JSON.
  std::string index;
  OARLOCK_FIELDS(files, index)
};

/// How far all ranks together have read a dataset.
struct DataPosition {
  /// Stands for the rows and their order.
  std::string fingerprint;
  int64_t epoch = 0;
  /// How many of the epoch's rows have been handed out.
  uint64_t rows = 0;
  /// The last rows of the epoch before, which were too few for the ranks and so begin this one.
  uint64_t carried = 0;
  /// How many batches each rank has had of the epoch.
  uint64_t batches = 0;
  /// Passes of this epoch that ended after one batch.
  uint64_t peeks = 0;
  /// How many such passes the program makes between its load and its loop.
  uint64_t leading_peeks = 0;
  /// The batches of a longer pass that it breaks off there, as to estimate a loss.
  uint64_t leading_batches = 0;
  OARLOCK_FIELDS(fingerprint, epoch, rows, carried, batches, peeks, leading_peeks, leading_batches)
  bool operator==(const DataPosition&) const = default;
};

using DataPositions = std::map<std::string, DataPosition>;

struct CheckpointInfo {
  std::string job;
  /// The order of commits, from 1.
  int64_t number = 0;
  SaveId save;
  Time time;
  /// How many reports its writer had made.
  int64_t step = 0;
  /// How many of the run's earlier saves got no number, under --persist-every.
  int64_t unwritten = 0;
  int world_size = 0;
  Scores scores;
  bool pickled = false;
  DataPositions datasets;
  Lineage lineage;
  /// Empty outside any stage.
  std::string stage;
  /// Whether this or an earlier checkpoint of the run is of a stage.
  bool run_has_stages = false;
  /// Whether it has the file that holds each rank's generators.
  bool has_rank_states = false;
  /// Reported scores that may belong to the checkpoint before.
  std::vector<std::string> doubtful_scores;
  /// Whether the program can go on from it only with as many ranks as saved it.
  bool needs_same_ranks = false;
  OARLOCK_FIELDS(job, number, save, time, step, unwritten, world_size, scores, pickled, datasets,
                 lineage, stage, run_has_stages, has_rank_states, doubtful_scores, needs_same_ranks)
};

/// The time tells apart those of format 1, whose saves have no controller.
inline bool are_same(const CheckpointInfo& one, const CheckpointInfo& other) {
  return one.save == other.save && one.number == other.number && one.time == other.time;
}

/// Whether `later` is `earlier`, or was made by a controller that knew of it.
bool supersedes(const CheckpointInfo& later, const CheckpointInfo& earlier);

/// Adds a checkpoint, and all that it supersedes.
void add_to_lineage(Lineage& lineage, const CheckpointInfo& info);

/// How many tasks have a part in a save.
constexpr size_t part_count(SaveForm form, int world_size) {
  return needs_every_rank(form) ? world_size : 1;
}

struct CheckpointRef {
  /// A folder on the controller's machine, or a URL.
  std::string path;
  CheckpointInfo info;
  /// Whether this run wrote it, as opposed to having been given it.
  bool own = true;
  /// It came from remote storage, where others may have written.
  bool downloaded = false;
  OARLOCK_FIELDS(path, info, own, downloaded)
};

/// What a run's catalog has found.
struct Choice {
  /// What the next attempt starts from.
  std::optional<CheckpointRef> chosen;
  /// The one that the run was given, while a stage may still start from it.
  std::optional<CheckpointRef> given;
  /// The run's own that may still be used or pruned, oldest first.
  std::vector<CheckpointRef> checkpoints;
  int64_t next_number = 1;
  /// What the run's next checkpoints supersede.
  Lineage lineage;
  std::vector<std::string> complaints;
};

struct Committed {
  std::string path;
  /// Files that ranks wrote under one name with different contents.
  std::vector<std::string> clashes;
  uint64_t size = 0;
  /// The free bytes of its disk, if it is on one.
  std::optional<uint64_t> room_left;
};

/// The scores that are whole numbers, and so may count steps or epochs.
Scores counters_of(Scores scores);

/// The best first; those with no score for the metric are left out, and all are if one of their
/// scores is doubtful. Of equals, the newer is better.
std::vector<const CheckpointRef*> rank_checkpoints(std::span<const CheckpointRef> checkpoints,
                                                   const Best& best);

/// The numbers of those that the policy keeps, in each stage. `checkpoints` is oldest first.
std::set<int64_t> retained(std::span<const CheckpointRef> checkpoints, const Retention& retention);

}  // namespace oarlock

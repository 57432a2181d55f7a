#pragma once

#include <compare>
#include <set>

#include "spec/job_spec.hpp"

namespace oarlock {

using Time = std::chrono::sys_time<Seconds>;

/// Which call made a checkpoint. `lone_folder` is checkpoint_dir(all_ranks=False).
OARLOCK_ENUM(SaveForm, state, shards, folder, lone_folder)

constexpr bool is_folder(SaveForm form) {
  return form == SaveForm::folder || form == SaveForm::lone_folder;
}

/// The k-th call of a form is the same save on every rank.
struct SaveId {
  int attempt = 0;
  SaveForm form = SaveForm::state;
  /// The task, for a lone folder; otherwise 0.
  int owner = 0;
  /// From 1.
  int64_t sequence = 0;
  OARLOCK_FIELDS(attempt, form, owner, sequence)
  auto operator<=>(const SaveId&) const = default;
};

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

/// How far all ranks together have read a dataset.
struct DataPosition {
  /// Stands for the rows and their order.
  std::string fingerprint;
  int64_t epoch = 0;
  /// How many of the epoch's rows have been handed out.
  uint64_t rows = 0;
  /// The last rows of the epoch before, which were too few for the ranks and so begin this one.
  uint64_t carried = 0;
  OARLOCK_FIELDS(fingerprint, epoch, rows, carried)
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
  int world_size = 0;
  Scores scores;
  bool pickled = false;
  DataPositions datasets;
  OARLOCK_FIELDS(job, number, save, time, step, world_size, scores, pickled, datasets)
};

struct CheckpointRef {
  std::string path;
  CheckpointInfo info;
  /// Whether this run wrote it, as opposed to having been given it.
  bool own = true;
  /// It came from remote storage, where others may have written.
  bool downloaded = false;
  OARLOCK_FIELDS(path, info, own, downloaded)
};

/// The best first; those with no score for the metric are left out. Of equals, the newer is better.
std::vector<const CheckpointRef*> rank_checkpoints(std::span<const CheckpointRef> checkpoints,
                                                   const Best& best);

/// The numbers of those that the policy keeps. `checkpoints` is oldest first.
std::set<int64_t> retained(std::span<const CheckpointRef> checkpoints, const Retention& retention);

}  // namespace oarlock

#pragma once

#include "model/checkpoint.hpp"
#include "oarlock/worker.hpp"

// What the public checkpoint calls and the Python bindings are both made of.
namespace oarlock::worker {

struct Contents {
  std::span<const Buffer> buffers;
  std::string structure;
  /// The state's own numbers, which win over reported ones.
  Scores scores;
  bool pickled = false;
};

/// Saves a state or a shard. `describe` is called only in a task whose contents are kept. If it
/// throws, the save is given up on every rank, so that later saves still line up.
void save(SaveForm form, const std::function<Contents()>& describe);

struct FolderSave {
  int slot = 0;
  std::filesystem::path path;
};

/// Both are called on the same thread.
FolderSave begin_folder(bool all_ranks);
void end_folder(int slot, bool keep);

/// Finds a checkpoint outside a job, and warns on standard error of damaged ones that it passes.
CheckpointRef find_checkpoint(const std::filesystem::path& path);
Checkpoint read_found(const CheckpointRef& checkpoint, std::optional<int> rank);

}  // namespace oarlock::worker

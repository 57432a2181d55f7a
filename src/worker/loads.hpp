#pragma once

#include "checkpoint/reader.hpp"
#include "oarlock/worker.hpp"

// What the public calls that load, and the Python bindings, are both made of.
namespace oarlock::worker {

struct OpenCheckpoint {
  checkpoint::Reader reader;
  /// Whether its pickled objects may be loaded.
  bool trusted = false;
  os::Fd pin;
};

/// The checkpoint that this task is to load, which must be of this form; null on a fresh start.
/// The task's datasets go on from its positions.
std::unique_ptr<OpenCheckpoint> open_for_task(SaveForm form, bool newest);

/// Where this host has the files of a checkpoint in the folder form.
std::filesystem::path fetch_files(const OpenCheckpoint& opened);

/// What each rank kept of its generators and loaders. Empty if none did.
std::vector<std::string> read_rank_states(OpenCheckpoint& opened);

/// Finds a checkpoint outside a job, and warns on standard error of damaged ones that it passes.
std::unique_ptr<OpenCheckpoint> open_at(const std::filesystem::path& path);

/// The part that a load of a shard means by `rank`. Throws if there is none.
int shard_to_read(const CheckpointRef& checkpoint, std::optional<int> rank, bool in_task);

/// Throws unless a checkpoint of all ranks has a part for this one.
void require_part(const CheckpointRef& checkpoint, int rank);

}  // namespace oarlock::worker

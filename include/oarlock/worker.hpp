#pragma once

#include <filesystem>
#include <optional>

#include "oarlock/collective.hpp"
#include "oarlock/tensor.hpp"
#include "oarlock/value.hpp"

// The calls that a training program makes. Any thread may make them. All but in_job() and
// read_checkpoint() throw std::runtime_error in a process that `oarlock run` did not start.
namespace oarlock {

bool in_job();

/// Both are -1 in a parameter server or an evaluator.
int world_rank();
int local_rank();
/// The number of ranked tasks.
int world_size();
/// "worker", "chief", "ps", and so on, and this task's index among those.
std::string role();
int role_index();

/// After a preemption, turns true at the same call on every rank, so ranks must call it equally
/// often. In an evaluator it also turns true once training is over. Cheap enough for every step.
bool should_stop();

/// Records metrics. It never waits for another rank, and the report survives this process.
void report(const Metrics& metrics);

/// Keeps rank 0's buffers; other ranks may call it or not. It returns once they are copied, and
/// the save then survives this process. Throws CheckpointError if the last write failed.
void save_checkpoint(const std::vector<Buffer>& buffers);
/// Keeps a part for each rank. Every rank must call it.
void save_checkpoint_shard(const std::vector<Buffer>& buffers);
/// Keeps the union of the files that the ranks write, each into the folder that it is given.
void save_checkpoint_dir(const std::function<void(const std::filesystem::path&)>& write,
                         bool all_ranks = true);

/// Waits until this task's last save is on disk, and returns the newest checkpoint's folder.
std::optional<std::filesystem::path> wait_for_checkpoint();

/// The checkpoint that this attempt starts from, which is the same for every rank; nothing on a
/// fresh start. In an evaluator, and with `newest`, it is the newest. A task that has
/// loaded and then saved must pass `newest` to load again.
std::optional<Checkpoint> load_checkpoint(bool newest = false);
/// This rank's part, unless another is named. Throws if none is named and the number of ranks has
/// changed.
std::optional<Checkpoint> load_checkpoint_shard(std::optional<int> rank = std::nullopt,
                                                bool newest = false);
/// A folder with every rank's files, for reading only.
std::optional<std::filesystem::path> load_checkpoint_dir(bool newest = false);

/// Reads a checkpoint's folder, or the newest in a job's. `rank` picks a shard.
Checkpoint read_checkpoint(const std::filesystem::path& path,
                           std::optional<int> rank = std::nullopt);

}  // namespace oarlock

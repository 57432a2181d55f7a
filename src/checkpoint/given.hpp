#pragma once

#include "checkpoint/listing.hpp"

// Checkpoints that a user names, to start a job from or to read, and whether to trust them.
namespace oarlock::checkpoint {

struct Resolved {
  CheckpointRef checkpoint;
  /// While this is open, the job that wrote the checkpoint does not prune it.
  os::Fd pin;
};

/// Takes a checkpoint's folder, a folder of checkpoints, or a job's or run's folder, and finds the
/// newest that is whole. It warns on standard error of each damaged one that it passes.
Resolved resolve(const fs::path& path);

/// Turns the path, job or URL that a run is to start from into one checkpoint's folder, and pins
/// it. One in remote storage is downloaded into the folder that `downloads` makes. Refuses one that
/// is missing, or that holds pickled objects and is neither the user's own nor trusted.
os::Fd settle_given(RunSpec& run, const std::function<fs::path()>& downloads = {});

/// Whether one of the user's own jobs wrote it, where it still lies.
bool is_own(const CheckpointRef& checkpoint);

/// Why a checkpoint is not loaded, and what to do.
std::string untrusted(std::string_view subject);

}  // namespace oarlock::checkpoint

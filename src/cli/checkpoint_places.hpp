#pragma once

#include "store/job_folder.hpp"

// The places outside its own folder where a new or resumed job keeps checkpoints.
namespace oarlock::cli {

/// Settles --checkpoint-dir, and refuses it or --checkpoint-url if it cannot be written or holds
/// another job's checkpoints. Returns whether the job has a checkpoint of its own anywhere.
bool check_checkpoint_places(JobSpec& spec, const std::optional<store::JobFolder>& earlier);

/// Makes the job's folder lead to its --checkpoint-dir.
void link_checkpoint_dir(const RunSpec& run, const store::JobFolder& job);

/// Keeps other jobs out of a --checkpoint-dir on a disk, while the descriptor is open.
os::Fd lock_checkpoint_dir(const RunSpec& run);

}  // namespace oarlock::cli

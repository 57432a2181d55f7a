#pragma once

#include "checkpoint/manifest.hpp"

// Finding and reading committed checkpoints. Every call blocks, and throws CheckpointError.
namespace oarlock::checkpoint {

/// "checkpoint_000007".
std::string checkpoint_name(int64_t number);

std::optional<int64_t> checkpoint_number(const std::string& name);

/// The committed checkpoints of a folder by number, whatever their condition.
std::map<int64_t, fs::path> list_checkpoints(const fs::path& checkpoints);

/// Checks that the files have their sizes and, if `thorough`, their checksums.
Manifest verify(const fs::path& checkpoint, bool thorough);

/// The newest that is whole; nothing if there is none at all. Each damaged one that it passes
/// adds a complaint, and it throws if all are damaged.
std::optional<CheckpointRef> newest_whole(const fs::path& checkpoints,
                                          std::vector<std::string>& complaints);

/// Takes a checkpoint's folder, a folder of checkpoints, or a job's or run's folder.
CheckpointRef resolve(const fs::path& path, std::vector<std::string>& complaints);

/// Turns the path or job that a run is to start from into one checkpoint's folder. Refuses one that
/// is missing, or that holds pickled objects and is neither the user's own nor trusted.
void settle_given(RunSpec& run, std::vector<std::string>& complaints);

/// Whether one of the user's own jobs wrote it, where it still lies.
bool is_own(const CheckpointRef& checkpoint);

/// Why a checkpoint is not loaded, and what to do.
std::string untrusted(std::string_view subject);

/// Throws, naming the call that suits it, unless the checkpoint has this form.
void require_form(const CheckpointRef& checkpoint, SaveForm form);

/// Reads and verifies a state, or one rank's shard.
Checkpoint read_part(const CheckpointRef& checkpoint, int rank);

}  // namespace oarlock::checkpoint

#pragma once

#include <stop_token>

#include "checkpoint/manifest.hpp"

// A save is put together under a name that holds its attempt, and only the controller renames it
// into place, so a stale or killed writer can never commit. Every call here blocks.
namespace oarlock::checkpoint {

/// Where a save's parts go, within a run's folder of checkpoints.
fs::path staging_folder(const fs::path& checkpoints, const SaveId& save);
/// Where one task's files go in the folder form, relative to the staging folder.
std::string part_folder(int task);

/// Writes and flushes a file. The memory must be page-aligned, and readable to the end of its last
/// page.
FileEntry write_durably(const fs::path& folder, const std::string& name, std::string_view image,
                        const std::stop_token& stop);

/// Lists what a task wrote into `folder / part`. A part that is only to be sent on needs no flush.
std::vector<FileEntry> seal_part(const fs::path& folder, const std::string& part,
                                 os::Durability durability = os::Durability::synced);

struct CommitResult {
  fs::path path;
  /// Files that ranks wrote under one name with different contents.
  std::vector<std::string> clashes;
};

/// `parts` holds each task's files, by task.
CommitResult commit(const fs::path& checkpoints, const CheckpointInfo& info,
                    const std::map<int, std::vector<FileEntry>>& parts);

/// A kill part-way leaves nothing that looks like a damaged checkpoint.
void remove_checkpoint(const fs::path& checkpoint);
void discard_save(const fs::path& checkpoints, const SaveId& save);
void discard_all_saves(const fs::path& checkpoints);

}  // namespace oarlock::checkpoint

#pragma once

#include "model/checkpoint.hpp"
#include "oarlock/tensor.hpp"
#include "os/files.hpp"

namespace oarlock::checkpoint {

/// The version of a checkpoint's layout and of every file in it; see docs/formats.md.
constexpr int checkpoint_format = 2;
constexpr const char* manifest_name = "manifest.json";
/// A line for each rank, which is empty if that rank kept no generators.
constexpr const char* rank_states_name = "ranks.jsonl";

/// An empty file beside the manifest of a checkpoint that others may have written: it came from
/// remote storage, or was in a --checkpoint-dir before the job was.
constexpr const char* downloaded_marker = ".downloaded";

/// A checkpoint's own bytes are wrong or missing. An error in reading them is not this.
class Damage : public CheckpointError {
 public:
  using CheckpointError::CheckpointError;
};

/// Not damage: a later release wrote it, and falling back to an older one would lose its progress.
class NewerFormat : public CheckpointError {
 public:
  using CheckpointError::CheckpointError;
};

struct Manifest {
  CheckpointInfo checkpoint;
  std::vector<FileEntry> files;
  OARLOCK_FIELDS(checkpoint, files)
};

std::string format_manifest(const Manifest& manifest);
/// Throws Damage or NewerFormat.
Manifest parse_manifest(std::string_view text);

/// "checkpoint_000007".
std::string checkpoint_name(int64_t number);
std::optional<int64_t> checkpoint_number(const std::string& name);

/// The tensor file of a state, or of one rank's shard or pieces.
std::string tensor_file_name(SaveForm form, int rank);

}  // namespace oarlock::checkpoint

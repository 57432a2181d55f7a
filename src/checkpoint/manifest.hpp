#pragma once

#include "model/checkpoint.hpp"
#include "oarlock/tensor.hpp"
#include "os/files.hpp"

namespace oarlock::checkpoint {

/// The version of a checkpoint's layout and of every file in it; see docs/formats.md.
constexpr int checkpoint_format = 1;
constexpr const char* manifest_name = "manifest.json";

/// An empty file beside the manifest of a checkpoint that came from remote storage.
constexpr const char* downloaded_marker = ".downloaded";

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
/// Both throw CheckpointError.
Manifest parse_manifest(std::string_view text);
Manifest read_manifest(const fs::path& checkpoint);

/// The tensor file of a state, or of one rank's shard.
std::string tensor_file_name(SaveForm form, int rank);

}  // namespace oarlock::checkpoint

#pragma once

#include <span>

#include "os/files.hpp"

namespace oarlock::os {

/// Flushes files and folders to the disk together, so that they share its waits.
void sync_all(std::span<const fs::path> paths);

/// Starts to write out what the file has so far, which shortens a flush that comes later.
void start_writing_back(int fd);

}  // namespace oarlock::os

#pragma once

#include <vector>

#include "os/files.hpp"

namespace oarlock::data {

/// The files that a file's name, a folder's or a pattern stands for, sorted. Throws if there are
/// none. Within a folder, names that begin with '.' or '_' are other programs' notes, and are
/// skipped.
std::vector<fs::path> list_files(const std::string& pattern);

/// A name for a copy of the file, such that listing the copies gives the order of the originals.
std::string name_in_order(size_t index, const fs::path& file);

}  // namespace oarlock::data

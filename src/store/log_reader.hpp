#pragma once

#include <functional>

#include "os/files.hpp"

namespace oarlock::store {

/// Where the last `lines` lines of a file begin. It reads only those, and takes from `lines` as
/// many as it found.
uint64_t start_of_tail(const fs::path& log, int64_t& lines);

/// Passes on what the file holds from `offset` to its present end, and returns the new offset.
/// With `whole_lines`, it leaves an unfinished line for later, unless that is all there is.
uint64_t read_log(const fs::path& log, uint64_t offset, bool whole_lines,
                  const std::function<void(std::string_view)>& visit);

}  // namespace oarlock::store

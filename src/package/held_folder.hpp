#pragma once

#include <functional>

#include "os/files.hpp"

// Folders that several processes may use and none owns, and that must not stay for good.
namespace oarlock::package {

/// Makes the folder if need be, and marks it as modified now. It is not removed while the
/// descriptor is open, so a process that is killed lets go of it too.
os::Fd hold_folder(const fs::path& folder);

/// Removes the folders in `parent` that nobody holds and that are `unwanted`. Never throws.
void remove_idle_folders(const fs::path& parent,
                         const std::function<bool(const fs::path&)>& unwanted);

}  // namespace oarlock::package

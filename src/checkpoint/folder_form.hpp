#pragma once

#include "checkpoint/store.hpp"

// Saves whose files the tasks write themselves.
namespace oarlock::checkpoint {

/// Where one task's files go, relative to the staging folder.
std::string part_folder(int task);

/// Lists what a task wrote into its part of a staging folder on this machine.
std::vector<FileEntry> list_part(const fs::path& staging, int task);

/// Throws if this process, or one that it started, has a file in the folder open for writing.
void require_closed_files(const fs::path& folder);

/// Plans one folder of all the parts. The lowest rank keeps a contested name, and no file is lost.
/// Returns the contested names, and throws if the result could not be loaded.
std::vector<std::string> merge_parts(const std::map<int, WrittenPart>& parts,
                                     Publication& publication);

[[noreturn]] void refuse_empty_folder();

}  // namespace oarlock::checkpoint

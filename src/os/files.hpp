#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/fd.hpp"

namespace oarlock {
namespace fs = std::filesystem;
}

namespace oarlock::os {

Fd open_file(const fs::path& path, int flags);
/// The same file with a position and locks of its own.
Fd reopen(int fd, int flags);
/// Opens a file for appending, and makes it and its folders if need be.
Fd open_log(const fs::path& path);
uint64_t file_size(int fd);
std::vector<int> open_descriptors();

/// Throws if it is longer than `most` bytes.
std::string read_file(const fs::path& path, size_t most = SIZE_MAX);
/// For files that may vanish at any moment, such as those under /proc.
std::optional<std::string> try_read_file(const fs::path& path);

enum class Durability : uint8_t { cached, synced };

/// Readers see the old contents or the new, never a mixture.
void replace_file(const fs::path& path, std::string_view contents, Durability durability);

/// Flushes a file, or a folder's entries, to the disk.
void sync(const fs::path& path);
void sync(int fd, const fs::path& path);

/// The lock lasts as long as the descriptor, so the kernel frees it when its holder dies.
std::optional<Fd> try_lock(const fs::path& path);
Fd wait_for_lock(const fs::path& path);
/// Tests the lock without taking it, so that a look never turns a real taker away.
bool is_locked(const fs::path& path);
void wait_until_unlocked(const fs::path& path);

/// Tells other processes that a file is in use, for as long as this descriptor, a copy of it or a
/// mapping made from it lasts. It does nothing on a file system that has no locks.
void mark_in_use(int fd);
/// False if the file is marked. Otherwise marking it waits until this descriptor is closed.
bool claim_unless_in_use(int fd);

/// Whether a name from a file or a peer stays inside the folder that it is joined to.
bool is_contained(const std::string& name);

/// Lower-case hexadecimal digits from the kernel's generator.
std::string random_hex(size_t digits);

}  // namespace oarlock::os

#pragma once

#include <span>
#include <string>
#include <string_view>

namespace oarlock::checkpoint {

/// XXH3's 64 bits in hexadecimal, as `xxhsum -H3` prints them.
std::string checksum(std::string_view bytes);
/// The same for pieces laid end to end.
std::string checksum_of_pieces(std::span<const std::string_view> pieces);
/// The same for an open file, from its start.
std::string checksum_of_file(int fd);

}  // namespace oarlock::checkpoint

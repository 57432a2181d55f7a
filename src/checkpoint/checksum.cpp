#include "checkpoint/checksum.hpp"

#include <fmt/core.h>

#include <vector>

#include "os/files.hpp"
#include "os/memory.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace oarlock::checkpoint {
namespace {

std::string hexadecimal(XXH64_hash_t hash) { return fmt::format("{:016x}", hash); }

}  // namespace

std::string checksum(std::string_view bytes) {
  return hexadecimal(XXH3_64bits(bytes.data(), bytes.size()));
}

std::string checksum_of_pieces(std::span<const std::string_view> pieces) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (const auto piece : pieces) XXH3_64bits_update(&state, piece.data(), piece.size());
  return hexadecimal(XXH3_64bits_digest(&state));
}

std::string checksum_of_file(int fd) {
  // Small enough to stay in the cache between the read and the hash.
  std::vector<std::byte> block(size_t{256} << 10);
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  const uint64_t size = os::file_size(fd);
  for (uint64_t offset = 0; offset < size; offset += block.size()) {
    const auto piece = std::span(block).first(std::min<uint64_t>(block.size(), size - offset));
    os::read_exactly(fd, piece, offset);
    XXH3_64bits_update(&state, piece.data(), piece.size());
  }
  return hexadecimal(XXH3_64bits_digest(&state));
}

}  // namespace oarlock::checkpoint

#include "checkpoint/checksum.hpp"

#include <fmt/core.h>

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

struct RunningChecksum::State {
  XXH3_state_t hash{};
};

RunningChecksum::RunningChecksum() : state_(std::make_unique<State>()) {
  XXH3_64bits_reset(&state_->hash);
}
RunningChecksum::~RunningChecksum() = default;

void RunningChecksum::add(std::string_view bytes) {
  XXH3_64bits_update(&state_->hash, bytes.data(), bytes.size());
}

std::string RunningChecksum::result() const {
  return hexadecimal(XXH3_64bits_digest(&state_->hash));
}

std::string checksum_of_file(int fd) {
  // Small enough to stay in the cache between the read and the hash.
  std::string block(size_t{256} << 10, '\0');
  RunningChecksum sum;
  const uint64_t size = os::file_size(fd);
  for (uint64_t offset = 0; offset < size; offset += block.size()) {
    block.resize(std::min<uint64_t>(block.size(), size - offset));
    os::read_exactly(fd, std::as_writable_bytes(std::span(block)), offset);
    sum.add(block);
  }
  return sum.result();
}

}  // namespace oarlock::checkpoint

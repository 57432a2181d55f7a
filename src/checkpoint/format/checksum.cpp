#include "checkpoint/format/checksum.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include "os/files.hpp"
#include "os/memory.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace oarlock::checkpoint {
namespace {

std::string hexadecimal(XXH64_hash_t hash) { return fmt::format("{:016x}", hash); }

std::string checksum_of_range(int fd, uint64_t start, uint64_t end) {
  // Small enough to stay in the cache between the read and the hash.
  std::string block(std::min<uint64_t>(uint64_t{256} << 10, end - start), '\0');
  RunningChecksum sum;
  for (uint64_t offset = start; offset < end; offset += block.size()) {
    block.resize(std::min<uint64_t>(block.size(), end - offset));
    os::read_exactly(fd, std::as_writable_bytes(std::span(block)), offset);
    sum.add(block);
  }
  return sum.result();
}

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

std::string checksum_of_file(int fd) { return checksum_of_range(fd, 0, os::file_size(fd)); }

std::string digest_of_files(const std::vector<fs::path>& files) {
  constexpr uint64_t longest_stretch = uint64_t{16} << 20;
  struct Stretch {
    size_t file;
    uint64_t start;
    uint64_t end;
    std::string sum;
  };
  std::vector<Stretch> stretches;
  uint64_t total = 0;
  for (size_t file = 0; file < files.size(); ++file) {
    const uint64_t size = fs::file_size(files[file]);
    total += size;
    for (uint64_t start = 0; start <= size; start += longest_stretch) {
      stretches.push_back({file, start, std::min(size, start + longest_stretch)});
    }
  }
  os::in_parallel(stretches.size(), total, [&](size_t index) {
    auto& [file, start, end, sum] = stretches[index];
    sum = checksum_of_range(os::open_file(files[file], O_RDONLY).get(), start, end);
  });
  RunningChecksum all;
  for (const auto& stretch : stretches) all.add(fmt::format("{}:{} ", stretch.file, stretch.sum));
  return all.result();
}

}  // namespace oarlock::checkpoint

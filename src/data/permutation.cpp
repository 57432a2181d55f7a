#include "data/permutation.hpp"

#include <bit>

namespace oarlock::data {
namespace {

constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;

/// Only the upper half of the result is well mixed.
constexpr uint64_t mix(uint64_t value) {
  value *= golden_ratio;
  return (value ^ (value >> 32)) * 0xd6e8feb86659fd93;
}

constexpr uint64_t mix_fully(uint64_t value) {
  return mix(std::rotl(mix(value + golden_ratio), 32));
}

}  // namespace

Permutation::Permutation(uint64_t size, uint64_t seed, uint64_t stream)
    : size_(size),
      low_bits_(static_cast<int>(std::bit_width(size)) / 2),
      high_values_((size + (uint64_t{1} << low_bits_) - 1) >> low_bits_),
      // Halves of a few bits need more rounds before every order is equally likely.
      keys_(size < 4096 ? 16 : 3) {
  uint64_t state = mix_fully(mix_fully(seed) + stream);
  for (auto& key : keys_) key = mix_fully(state += golden_ratio);
}

// A Feistel network on a rectangle that is barely larger than the size. Rounds are the outer loop,
// so that the multiplications of different indexes overlap.
void Permutation::scramble(std::span<uint64_t> indexes) const {
  const int bits = low_bits_;
  const uint64_t highs = high_values_;
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  for (const uint64_t key : keys_) {
    for (uint64_t& index : indexes) {
      uint64_t high = index >> bits;
      const uint64_t low = (index + (mix(high + key) >> 32)) & mask;
      high += ((mix(low + std::rotl(key, 32)) >> 32) * highs) >> 32;
      index = (high >= highs ? high - highs : high) << bits | low;
    }
  }
}

void Permutation::apply(std::span<uint64_t> indexes) const {
  scramble(indexes);
  for (uint64_t& index : indexes) {
    while (index >= size_) scramble({&index, 1});
  }
}

}  // namespace oarlock::data

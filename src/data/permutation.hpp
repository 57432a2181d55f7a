#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace oarlock::data {

/// A shuffle of 0 to size - 1 that is computed for each index, and so takes no memory. Positions in
/// checkpoints rely on it: a change here must change the fingerprints too.
class Permutation {
 public:
  Permutation(uint64_t size, uint64_t seed, uint64_t stream);

  /// Replaces each index with the one that it maps to.
  void apply(std::span<uint64_t> indexes) const;

 private:
  void scramble(std::span<uint64_t> indexes) const;

  uint64_t size_;
  int low_bits_;
  uint64_t high_values_;
  std::vector<uint64_t> keys_;
};

}  // namespace oarlock::data

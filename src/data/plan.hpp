#pragma once

#include <cstdint>

// How the ranks divide an epoch. At each step they take the next rows of one common order between
// them, so a single count says where all of them are, however many they may be.
namespace oarlock::data {

struct Share {
  uint64_t rank = 0;
  uint64_t ranks = 1;
  /// Whether every rank gets the same number of batches.
  bool even = true;
  bool operator==(const Share&) const = default;
};

struct Batching {
  uint64_t size = 1;
  bool drop_last = false;
};

struct Step {
  /// The rows of all ranks.
  uint64_t total = 0;
  /// This rank's, among those. It has none once its epoch is over.
  uint64_t first = 0;
  uint64_t count = 0;
};

Step next_step(uint64_t rows_left, Share share, Batching batching);
uint64_t count_batches(uint64_t rows_left, Share share, Batching batching);

}  // namespace oarlock::data

#pragma once

#include <algorithm>

#include "checkpoint/format/copy.hpp"

// What one task saves, whether it lies in memory or in a file.
namespace oarlock::checkpoint {

/// The most that safetensors allows.
constexpr size_t largest_header = 100'000'000;
constexpr const char* metadata_key = "__metadata__";

/// Tensors in memory begin on one, as a framework's own do. Some kernels round differently
/// otherwise.
constexpr size_t cache_line = 64;

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/// The JSON that goes with the tensors; see docs/formats.md. Each is empty where it does not apply.
struct Documents {
  /// How a Python program's state was nested.
  std::string structure;
  /// The task's per_rank() values.
  std::string per_rank;
  /// Which of the tensors are pieces of larger ones.
  std::string pieces;
};

struct StoredTensor {
  /// Its data is null until it has been loaded.
  Tensor tensor;
  /// How its bytes lie now.
  AxisOrder order;
  /// From the start of the image or the file.
  uint64_t offset = 0;
};

struct Table {
  Documents documents;
  /// In the order of their offsets.
  std::vector<StoredTensor> tensors;
};

/// Calls visit(item, offset within it, size) for what lies in bytes `start` to `end` of a run of
/// items, each of which has an offset and a size.
template <class Items, class Visit>
void for_each_in_range(const Items& items, size_t start, size_t end, Visit visit) {
  auto item = std::ranges::partition_point(
      items, [&](const auto& one) { return one.offset + one.size <= start; });
  for (; item != items.end() && item->offset < end; ++item) {
    const size_t from = std::max(start, item->offset);
    if (item->size > 0) {
      visit(*item, from - item->offset, std::min(end, item->offset + item->size) - from);
    }
  }
}

}  // namespace oarlock::checkpoint

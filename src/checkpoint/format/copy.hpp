#pragma once

#include <optional>

#include "oarlock/tensor.hpp"

namespace oarlock::checkpoint {

/// The unit in which copying is shared between threads.
constexpr size_t piece_size = size_t{2} << 20;

bool is_packed(const Buffer& buffer);

/// Writes a buffer's bytes from `offset` on, as they lie in row-major order. `streaming` keeps
/// the destination out of the cache, which halves the traffic of a copy too large to fit there.
void copy_piece(const Buffer& buffer, size_t offset, std::span<std::byte> destination,
                bool streaming);

/// A tensor's axes from slowest to fastest in memory. Empty is row-major.
using AxisOrder = std::vector<size_t>;

/// Empty also if elements repeat.
AxisOrder memory_order(const Buffer& buffer);

/// Describes memory that holds a tensor with no gaps and its axes in `order`. Throws Damage if the
/// order does not fit the shape.
Buffer packed_view(DType dtype, std::vector<int64_t> shape, const AxisOrder& order,
                   const void* data);

/// The same elements, of which row-major order is `order` of the given axes.
Buffer with_axes_in(const AxisOrder& order, const Buffer& buffer);

/// Writes all of a buffer in row-major order.
void copy_whole(const Buffer& buffer, std::span<std::byte> destination);

/// A block of a tensor's elements.
struct Box {
  std::vector<int64_t> at;
  std::vector<int64_t> shape;
  bool operator==(const Box&) const = default;
};

/// Nothing if they have no element in common.
std::optional<Box> overlap(const Box& one, const Box& other);
int64_t element_count(std::span<const int64_t> shape);

/// Where `inner` begins in row-major memory that holds `outer`, in elements, if it lies there with
/// no gaps.
std::optional<int64_t> unbroken_offset(const Box& inner, const Box& outer);

/// Copies `shared` between two pieces of row-major memory, which hold `from_box` and `to_box`.
void copy_box(const Box& shared, size_t element_size, const std::byte* from, const Box& from_box,
              std::byte* to, const Box& to_box);

}  // namespace oarlock::checkpoint

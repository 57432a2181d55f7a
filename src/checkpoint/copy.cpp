#include "checkpoint/copy.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "os/memory.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace oarlock::checkpoint {
namespace {

void copy_streaming(std::byte* to, const std::byte* from, size_t size) {
#ifdef __x86_64__
  constexpr size_t line = 64;
  const size_t head = std::min(size, -reinterpret_cast<uintptr_t>(to) % line);
  std::memcpy(to, from, head);
  to += head, from += head, size -= head;
  for (; size >= line; to += line, from += line, size -= line) {
#pragma GCC unroll 4
    for (size_t part = 0; part < line / sizeof(__m128i); ++part) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to) + part,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + part));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to, from, size);
}

/// Some rows of the last two axes. Strides are in elements.
struct Rows {
  int64_t count;
  int64_t stride;
  int64_t columns;
  int64_t column_stride;
};

constexpr int64_t tile_side = 32;

/// Goes through a tile, so that a transposed tensor is read and written a cache line at a time.
template <class Element>
void gather_rows(std::byte* to, const std::byte* from, const Rows rows) {
  constexpr int64_t size = sizeof(Element);
  if (rows.count == 1) {
    for (int64_t column = 0; column < rows.columns; ++column) {
      std::memcpy(to + (column * size), from + (column * rows.column_stride * size), size);
    }
    return;
  }
  std::array<std::array<Element, tile_side>, tile_side> tile;
  for (int64_t first = 0; first < rows.columns; first += tile_side) {
    const int64_t width = std::min(tile_side, rows.columns - first);
    for (int64_t column = 0; column < width; ++column) {
      const std::byte* source = from + ((first + column) * rows.column_stride * size);
#pragma GCC unroll 8
      for (int64_t row = 0; row < rows.count; ++row) {
        std::memcpy(&tile[row][column], source + (row * rows.stride * size), size);
      }
    }
    for (int64_t row = 0; row < rows.count; ++row) {
      std::memcpy(to + (((row * rows.columns) + first) * size), tile[row].data(), width * size);
    }
  }
}

/// The same elements in as few axes as can describe them, and at least two.
Buffer with_merged_axes(const Buffer& buffer) {
  Buffer merged{.dtype = buffer.dtype, .shape = {1}, .data = buffer.data, .strides = {0}};
  for (size_t axis = 0; axis < buffer.shape.size(); ++axis) {
    const int64_t length = buffer.shape[axis];
    if (length == 1) continue;
    if (merged.shape.size() > 1 && merged.strides.back() == length * buffer.strides[axis]) {
      merged.shape.back() *= length;
      merged.strides.back() = buffer.strides[axis];
    } else {
      merged.shape.push_back(length);
      merged.strides.push_back(buffer.strides[axis]);
    }
  }
  return merged;
}

void gather(const Buffer& buffer, size_t offset, std::span<std::byte> destination) {
  const auto size = static_cast<int64_t>(size_of(buffer.dtype));
  const size_t last = buffer.shape.size() - 1;
  std::vector<int64_t> position(buffer.shape.size());
  const auto copy_rows = size == 1   ? gather_rows<uint8_t>
                         : size == 2 ? gather_rows<uint16_t>
                         : size == 4 ? gather_rows<uint32_t>
                                     : gather_rows<uint64_t>;
  const bool is_transposed = std::abs(buffer.strides[last - 1]) < std::abs(buffer.strides[last]);
  while (!destination.empty()) {
    int64_t source = 0;
    auto flat = static_cast<int64_t>(offset) / size;
    for (size_t axis = position.size(); axis-- > 0; flat /= buffer.shape[axis]) {
      position[axis] = flat % buffer.shape[axis];
      source += position[axis] * buffer.strides[axis];
    }
    const int64_t room = std::ssize(destination) / size;
    Rows rows{1, buffer.strides[last - 1], std::min(buffer.shape[last] - position[last], room),
              buffer.strides[last]};
    if (rows.columns == buffer.shape[last] && (is_transposed || rows.columns < tile_side)) {
      rows.count =
          std::min({tile_side, buffer.shape[last - 1] - position[last - 1], room / rows.columns});
    }
    copy_rows(destination.data(), static_cast<const std::byte*>(buffer.data) + (source * size),
              rows);
    offset += rows.count * rows.columns * size;
    destination = destination.subspan(rows.count * rows.columns * size);
  }
}

}  // namespace

bool is_packed(const Buffer& buffer) {
  int64_t expected = 1;
  for (size_t axis = buffer.strides.size(); axis-- > 0; expected *= buffer.shape[axis]) {
    if (buffer.shape[axis] != 1 && buffer.strides[axis] != expected) return false;
  }
  return true;
}

void copy_piece(const Buffer& buffer, size_t offset, std::span<std::byte> destination,
                bool streaming) {
  if (!is_packed(buffer)) return gather(with_merged_axes(buffer), offset, destination);
  const auto* source = static_cast<const std::byte*>(buffer.data) + offset;
  if (streaming) return copy_streaming(destination.data(), source, destination.size());
  std::memcpy(destination.data(), source, destination.size());
}

void reorder(const Tensor& tensor, const std::vector<size_t>& order,
             std::vector<std::byte>& scratch) {
  std::vector<int64_t> strides(tensor.shape.size());
  std::vector<size_t> axes(strides.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    throw CheckpointError(tensor.name + " has an order that does not fit its axes");
  }
  const size_t size = tensor.size_in_bytes;
  if (size == 0) return;
  std::exclusive_scan(tensor.shape.rbegin(), tensor.shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies{});
  scratch.assign(tensor.data.get(), tensor.data.get() + size);
  Buffer permuted{.dtype = tensor.dtype, .data = scratch.data()};
  for (const size_t axis : order) {
    permuted.shape.push_back(tensor.shape[axis]);
    permuted.strides.push_back(strides[axis]);
  }
  // A gather is slow enough to deserve threads sooner than a plain copy.
  os::in_parallel((size + piece_size - 1) / piece_size, 4 * size, [&](size_t piece) {
    const size_t start = piece * piece_size;
    copy_piece(permuted, start, {tensor.data.get() + start, std::min(piece_size, size - start)},
               false);
  });
}

}  // namespace oarlock::checkpoint

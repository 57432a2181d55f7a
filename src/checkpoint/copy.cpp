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

constexpr int64_t tile_rows = 64;
constexpr int64_t tile_columns = 128;
// The hardware does not fetch ahead across pages, and each column may lie on another.
constexpr int64_t columns_ahead = 16;
constexpr int64_t narrow_row = 32;

/// Four columns whose elements are adjacent become the starts of four rows.
template <class Element>
void transpose_block(Element* to, const std::byte* from, int64_t column_bytes) {
  using Four [[gnu::vector_size(4 * sizeof(Element))]] = Element;
  Four a, b, c, d;
  std::memcpy(&a, from, sizeof a);
  std::memcpy(&b, from + column_bytes, sizeof b);
  std::memcpy(&c, from + (2 * column_bytes), sizeof c);
  std::memcpy(&d, from + (3 * column_bytes), sizeof d);
  const Four ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
  const Four ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const Four cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
  const Four cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  a = __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5);
  b = __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7);
  c = __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5);
  d = __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7);
  std::memcpy(to, &a, sizeof a);
  std::memcpy(to + tile_columns, &b, sizeof b);
  std::memcpy(to + (2 * tile_columns), &c, sizeof c);
  std::memcpy(to + (3 * tile_columns), &d, sizeof d);
}

/// Goes through a tile, so that a transposed tensor is read and written a cache line at a time.
template <class Element>
void gather_rows(std::byte* to, const std::byte* from, const Rows rows) {
  constexpr int64_t size = sizeof(Element);
  const int64_t column_bytes = rows.column_stride * size;
  if (rows.count == 1) {
    for (int64_t column = 0; column < rows.columns; ++column) {
      std::memcpy(to + (column * size), from + (column * column_bytes), size);
    }
    return;
  }
  std::array<Element, tile_rows * tile_columns> tile;
  const int64_t block_rows = rows.stride == 1 ? rows.count / 4 * 4 : 0;
  for (int64_t first = 0; first < rows.columns; first += tile_columns) {
    const int64_t width = std::min(tile_columns, rows.columns - first);
    const int64_t block_columns = width / 4 * 4;
    for (int64_t column = 0; column < width; ++column) {
      const std::byte* source = from + ((first + column) * column_bytes);
      const int64_t in_blocks = column < block_columns ? block_rows : 0;
      for (int64_t row = 0; row < in_blocks; row += 64 / size) {
        __builtin_prefetch(source + (columns_ahead * column_bytes) + (row * size));
      }
      for (int64_t row = 0; column % 4 == 0 && row < in_blocks; row += 4) {
        transpose_block(&tile[(row * tile_columns) + column], source + (row * size), column_bytes);
      }
      for (int64_t row = in_blocks; row < rows.count; ++row) {
        std::memcpy(&tile[(row * tile_columns) + column], source + (row * rows.stride * size),
                    size);
      }
    }
    for (int64_t row = 0; row < rows.count; ++row) {
      std::memcpy(to + (((row * rows.columns) + first) * size), &tile[row * tile_columns],
                  width * size);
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
    if (rows.columns == buffer.shape[last] && (is_transposed || rows.columns < narrow_row)) {
      rows.count =
          std::min({tile_rows, buffer.shape[last - 1] - position[last - 1], room / rows.columns});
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

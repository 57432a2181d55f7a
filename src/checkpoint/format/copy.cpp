#include "checkpoint/format/copy.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "checkpoint/format/manifest.hpp"
#include "os/memory.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace oarlock::checkpoint {
namespace {

#ifdef __x86_64__
constexpr size_t line = 64;

void stream_lines(std::byte* to, const std::byte* from, size_t size) {
#pragma GCC unroll 4
  for (size_t at = 0; at < size; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
}

/// One store for each line is about a tenth quicker.
[[gnu::target("avx512f")]] void stream_whole_lines(std::byte* to, const std::byte* from,
                                                   size_t size) {
  for (size_t at = 0; at < size; at += line) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + at), _mm512_loadu_si512(from + at));
  }
}
#endif

void copy_streaming(std::byte* to, const std::byte* from, size_t size) {
#ifdef __x86_64__
  const size_t head = std::min(size, -reinterpret_cast<uintptr_t>(to) % line);
  const size_t lines = (size - head) / line * line;
  std::memcpy(to, from, head);
  (__builtin_cpu_supports("avx512f") ? stream_whole_lines : stream_lines)(to + head, from + head,
                                                                          lines);
  _mm_sfence();
  to += head + lines, from += head + lines, size -= head + lines;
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

int64_t flat_offset(std::span<const int64_t> position, const Box& box) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    offset = (offset * box.shape[axis]) + position[axis] - box.at[axis];
  }
  return offset;
}

/// The first axis from which on a run of `inner` has no gaps in the memory of `outer`.
size_t first_unbroken_axis(const Box& inner, const Box& outer) {
  size_t axis = inner.shape.size();
  while (axis > 0 && inner.shape[axis - 1] == outer.shape[axis - 1]) --axis;
  return axis > 0 ? axis - 1 : 0;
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

AxisOrder memory_order(const Buffer& buffer) {
  if (is_packed(buffer) || std::ranges::min(buffer.strides) <= 0) return {};
  AxisOrder order(buffer.strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](size_t axis) { return buffer.strides[axis]; });
  return std::ranges::is_sorted(order) ? AxisOrder() : order;
}

Buffer packed_view(DType dtype, std::vector<int64_t> shape, const AxisOrder& order,
                   const void* data) {
  AxisOrder axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!order.empty() && !std::ranges::is_permutation(order, axes)) {
    throw Damage("a tensor has an order that does not fit its axes");
  }
  std::vector<int64_t> strides(shape.size());
  uint64_t stride = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const size_t axis = order.empty() ? place : order[place];
    strides[axis] = static_cast<int64_t>(std::exchange(stride, stride * shape[axis]));
  }
  return {.dtype = dtype, .shape = std::move(shape), .data = data, .strides = std::move(strides)};
}

Buffer with_axes_in(const AxisOrder& order, const Buffer& buffer) {
  if (order.empty()) return buffer;
  Buffer permuted{.dtype = buffer.dtype, .data = buffer.data};
  for (const size_t axis : order) {
    permuted.shape.push_back(buffer.shape.at(axis));
    permuted.strides.push_back(buffer.strides.at(axis));
  }
  return permuted;
}

void copy_whole(const Buffer& buffer, std::span<std::byte> destination) {
  const size_t size = destination.size();
  // A gather is slow enough to deserve threads sooner than a plain copy.
  os::in_parallel((size + piece_size - 1) / piece_size, 4 * size, [&](size_t piece) {
    const size_t start = piece * piece_size;
    copy_piece(buffer, start, destination.subspan(start, std::min(piece_size, size - start)),
               false);
  });
}

std::optional<Box> overlap(const Box& one, const Box& other) {
  Box shared = one;
  for (size_t axis = 0; axis < one.at.size(); ++axis) {
    shared.at[axis] = std::max(one.at[axis], other.at[axis]);
    shared.shape[axis] =
        std::min(one.at[axis] + one.shape[axis], other.at[axis] + other.shape[axis]) -
        shared.at[axis];
    if (shared.shape[axis] <= 0) return std::nullopt;
  }
  return shared;
}

int64_t element_count(std::span<const int64_t> shape) {
  return static_cast<int64_t>(
      std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies<uint64_t>{}));
}

std::optional<int64_t> unbroken_offset(const Box& inner, const Box& outer) {
  const auto runs = element_count(std::span(inner.shape).first(first_unbroken_axis(inner, outer)));
  return runs == 1 ? std::optional(flat_offset(inner.at, outer)) : std::nullopt;
}

void copy_box(const Box& shared, size_t element_size, const std::byte* from, const Box& from_box,
              std::byte* to, const Box& to_box) {
  const size_t outer_axes =
      std::max(first_unbroken_axis(shared, from_box), first_unbroken_axis(shared, to_box));
  const size_t run = element_count(std::span(shared.shape).subspan(outer_axes)) * element_size;
  std::vector<int64_t> position = shared.at;
  for (auto runs = element_count(std::span(shared.shape).first(outer_axes)); runs > 0; --runs) {
    std::memcpy(to + (flat_offset(position, to_box) * element_size),
                from + (flat_offset(position, from_box) * element_size), run);
    for (size_t axis = outer_axes; axis-- > 0;) {
      if (++position[axis] < shared.at[axis] + shared.shape[axis]) break;
      position[axis] = shared.at[axis];
    }
  }
}

}  // namespace oarlock::checkpoint

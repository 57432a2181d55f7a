#include "checkpoint/copy.hpp"

#include <algorithm>
#include <cstring>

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

template <size_t Size>
void gather_row(std::byte* to, const std::byte* from, int64_t count, int64_t stride) {
  for (int64_t index = 0; index < count; ++index) {
    std::memcpy(to + (index * Size), from + (index * stride * int64_t{Size}), Size);
  }
}

void gather(const Buffer& buffer, size_t offset, std::span<std::byte> destination) {
  const auto size = static_cast<int64_t>(size_of(buffer.dtype));
  const size_t last = buffer.shape.size() - 1;
  std::vector<int64_t> position(buffer.shape.size());
  int64_t source = 0;
  auto flat = static_cast<int64_t>(offset) / size;
  for (size_t axis = position.size(); axis-- > 0; flat /= buffer.shape[axis]) {
    position[axis] = flat % buffer.shape[axis];
    source += position[axis] * buffer.strides[axis];
  }
  const auto copy_row = size == 1   ? gather_row<1>
                        : size == 2 ? gather_row<2>
                        : size == 4 ? gather_row<4>
                                    : gather_row<8>;
  while (!destination.empty()) {
    const int64_t count =
        std::min(buffer.shape[last] - position[last], std::ssize(destination) / size);
    copy_row(destination.data(), static_cast<const std::byte*>(buffer.data) + (source * size),
             count, buffer.strides[last]);
    destination = destination.subspan(count * size);
    position[last] += count;
    source += count * buffer.strides[last];
    for (size_t axis = last; axis > 0 && position[axis] == buffer.shape[axis]; --axis) {
      source += buffer.strides[axis - 1] - (position[axis] * buffer.strides[axis]);
      position[axis] = 0;
      ++position[axis - 1];
    }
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
  if (!is_packed(buffer)) return gather(buffer, offset, destination);
  const auto* source = static_cast<const std::byte*>(buffer.data) + offset;
  if (streaming) return copy_streaming(destination.data(), source, destination.size());
  std::memcpy(destination.data(), source, destination.size());
}

}  // namespace oarlock::checkpoint

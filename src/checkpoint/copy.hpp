#pragma once

#include "oarlock/tensor.hpp"

namespace oarlock::checkpoint {

/// The unit in which copying is shared between threads.
constexpr size_t piece_size = size_t{2} << 20;

bool is_packed(const Buffer& buffer);

/// Writes a buffer's bytes from `offset` on, as they lie in row-major order. `streaming` keeps
/// the destination out of the cache, which halves the traffic of a copy too large to fit there.
void copy_piece(const Buffer& buffer, size_t offset, std::span<std::byte> destination,
                bool streaming);

/// Lays a row-major tensor out again in its own memory, with its axes in `order` from slowest to
/// fastest.
void reorder(const Tensor& tensor, const std::vector<size_t>& order,
             std::vector<std::byte>& scratch);

}  // namespace oarlock::checkpoint

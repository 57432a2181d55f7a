#pragma once

#include <chrono>

#include "oarlock/tensor.hpp"

namespace oarlock {

/// `average` takes floating-point numbers only, and the bitwise three take none. `min` and `max`
/// give NaN if any rank has one.
enum class Reduction : uint8_t { sum, average, product, min, max, bit_and, bit_or, bit_xor };

/// A peer has gone, has not come in time, or has made a different call.
class CollectiveError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

constexpr std::chrono::minutes default_collective_timeout{30};

/// Replaces `count` elements with their reduction over all ranks, which must lie on one host. Every
/// rank gets the same bits. Ranks must make the same calls in the same order.
void all_reduce(void* data, size_t count, DType dtype, Reduction reduction = Reduction::sum,
                std::chrono::milliseconds timeout = default_collective_timeout);

/// The same for a vector, array or span of numbers.
template <std::ranges::contiguous_range Range>
void all_reduce(Range&& values, Reduction reduction = Reduction::sum,
                std::chrono::milliseconds timeout = default_collective_timeout) {
  all_reduce(std::ranges::data(values), std::ranges::size(values),
             dtype_of<std::ranges::range_value_t<Range>>(), reduction, timeout);
}

}  // namespace oarlock

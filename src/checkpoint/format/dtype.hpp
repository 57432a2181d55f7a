#pragma once

#include <string_view>

#include "oarlock/tensor.hpp"

namespace oarlock::checkpoint {

/// "F32".
std::string_view dtype_name(DType dtype);
DType parse_dtype(std::string_view name);

/// Refuses, by the tensor's name, a shape that is negative or overflows.
size_t byte_size(std::string_view name, DType dtype, std::span<const int64_t> shape);

}  // namespace oarlock::checkpoint

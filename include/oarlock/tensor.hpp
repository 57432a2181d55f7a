#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace oarlock {

/// The element types that a safetensors file can hold.
enum class DType : uint8_t {
  boolean,
  u8,
  i8,
  f8_e4m3,
  f8_e5m2,
  u16,
  i16,
  f16,
  bf16,
  u32,
  i32,
  f32,
  u64,
  i64,
  f64
};

size_t size_of(DType dtype);

template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "give other types a DType by hand");
  if (std::is_same_v<T, bool>) return DType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? DType::i8 : DType::u8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? DType::i16 : DType::u16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? DType::i32 : DType::u32;
  return std::is_signed_v<T> ? DType::i64 : DType::u64;
}

/// Named memory to be saved. It must stay as it is until the save returns.
struct Buffer {
  std::string name;
  DType dtype = DType::u8;
  std::vector<int64_t> shape;
  const void* data = nullptr;
  /// In elements; empty for row-major order with no gaps.
  std::vector<int64_t> strides = {};
  /// For memory that the CPU cannot read, in place of `data`: writes the elements in row-major
  /// order.
  std::function<void(std::span<std::byte>)> copy_to = {};
};

/// A vector, array or span of numbers.
template <std::ranges::contiguous_range Range>
Buffer buffer(std::string name, const Range& values) {
  return {std::move(name),
          dtype_of<std::ranges::range_value_t<Range>>(),
          {static_cast<int64_t>(std::ranges::size(values))},
          std::ranges::data(values)};
}

template <class Number>
  requires std::is_arithmetic_v<Number>
Buffer buffer(std::string name, const Number& value) {
  return {std::move(name), dtype_of<Number>(), {}, &value};
}

/// A loaded buffer, in row-major order. Its memory is private to this process, and may be written.
struct Tensor {
  std::string name;
  DType dtype = DType::u8;
  std::vector<int64_t> shape;
  std::shared_ptr<std::byte> data;
  size_t size_in_bytes = 0;

  /// Throws if the elements are of another type.
  template <class T>
  std::span<T> as() const {
    if (dtype != dtype_of<T>()) {
      throw std::invalid_argument(name + " was saved with another element type");
    }
    return {reinterpret_cast<T*>(data.get()), size_in_bytes / sizeof(T)};
  }
};

struct Checkpoint {
  std::vector<Tensor> tensors;
  /// JSON that says how a Python program's state was nested; empty if C++ saved it. Sharded tensors
  /// come whole.
  std::string structure;
  /// False if it came from outside the user's own jobs, and nobody has vouched for it.
  bool trusted = false;

  /// Throws if there is none of that name.
  const Tensor& at(const std::string& name) const;
};

/// A checkpoint could not be written or read.
class CheckpointError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace oarlock

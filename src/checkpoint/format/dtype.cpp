#include "checkpoint/format/dtype.hpp"

#include <algorithm>
#include <array>

#include "spec/values.hpp"

namespace oarlock {
namespace {

struct DTypeFacts {
  std::string_view name;
  size_t size;
};

// In the order of DType.
constexpr auto dtype_facts = std::to_array<DTypeFacts>({{"BOOL", 1},
                                                        {"U8", 1},
                                                        {"I8", 1},
                                                        {"F8_E4M3", 1},
                                                        {"F8_E5M2", 1},
                                                        {"U16", 2},
                                                        {"I16", 2},
                                                        {"F16", 2},
                                                        {"BF16", 2},
                                                        {"U32", 4},
                                                        {"I32", 4},
                                                        {"F32", 4},
                                                        {"U64", 8},
                                                        {"I64", 8},
                                                        {"F64", 8}});

}  // namespace

size_t size_of(DType dtype) { return dtype_facts.at(static_cast<size_t>(dtype)).size; }

const Tensor& Checkpoint::at(const std::string& name) const {
  const auto found = std::ranges::find(tensors, name, &Tensor::name);
  if (found == tensors.end()) throw std::out_of_range("the checkpoint holds nothing named " + name);
  return *found;
}

}  // namespace oarlock

namespace oarlock::checkpoint {

std::string_view dtype_name(DType dtype) { return dtype_facts.at(static_cast<size_t>(dtype)).name; }

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(dtype_facts, name, &DTypeFacts::name);
  if (found == dtype_facts.end()) refuse("'{}' is not an element type", name);
  return static_cast<DType>(found - dtype_facts.begin());
}

size_t byte_size(std::string_view name, DType dtype, std::span<const int64_t> shape) {
  size_t size = size_of(dtype);
  for (const int64_t length : shape) {
    if (length < 0 || __builtin_mul_overflow(size, length, &size)) {
      refuse("{} has an impossible shape", name);
    }
  }
  return size;
}

}  // namespace oarlock::checkpoint

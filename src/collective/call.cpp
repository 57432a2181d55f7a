#include "collective/call.hpp"

#include <array>

#include "collective/reduce.hpp"

namespace oarlock::collective {
namespace {

bool reduces(Operation operation) {
  return operation == Operation::all_reduce || operation == Operation::reduce_scatter;
}

}  // namespace

std::string describe(const Signature& signature) {
  constexpr std::array operations{"barrier", "all_reduce", "broadcast", "all_gather",
                                  "reduce_scatter"};
  constexpr std::array reductions{"sum", "average", "product", "min",
                                  "max", "bit_and", "bit_or",  "bit_xor"};
  constexpr std::array dtypes{"bool",   "uint8",   "int8",    "float8_e4m3", "float8_e5m2",
                              "uint16", "int16",   "float16", "bfloat16",    "uint32",
                              "int32",  "float32", "uint64",  "int64",       "float64"};
  std::string text = operations.at(static_cast<size_t>(signature.operation));
  if (signature.operation == Operation::barrier) return text;
  if (reduces(signature.operation)) {
    text.append(" (").append(reductions.at(static_cast<size_t>(signature.reduction))).append(")");
  }
  if (signature.operation == Operation::broadcast) {
    text.append(" (root ").append(std::to_string(signature.root)).append(")");
  }
  return text + " of " + std::to_string(signature.bytes) + " bytes of " +
         dtypes.at(static_cast<size_t>(signature.dtype));
}

void check(const Call& call, int size) {
  const Signature& signature = call.signature;
  const auto refuse = [&](const std::string& reason) {
    throw std::invalid_argument("cannot make " + describe(signature) + ": " + reason);
  };
  if (reduces(signature.operation) && !can_reduce(signature.dtype, signature.reduction)) {
    refuse("that type has no such reduction");
  }
  if (signature.root < 0 || signature.root >= size) refuse("the group has no such rank");
  const bool has_parts = signature.operation == Operation::all_gather ||
                         signature.operation == Operation::reduce_scatter;
  if (has_parts && std::ssize(call.parts) != size) refuse("it needs one part for each rank");
}

}  // namespace oarlock::collective

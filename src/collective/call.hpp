#pragma once

#include "oarlock/collective.hpp"

namespace oarlock::collective {

enum class Operation : uint8_t { barrier, all_reduce, broadcast, all_gather, reduce_scatter };

/// What the ranks must agree on.
struct Signature {
  Operation operation = Operation::barrier;
  DType dtype = DType::u8;
  Reduction reduction = Reduction::sum;
  int root = 0;
  /// The size of Call::data.
  size_t bytes = 0;

  bool operator==(const Signature&) const = default;
};

/// One rank's part in a collective. The memory must last until the call is over.
struct Call {
  Signature signature;
  /// All-gather reads this, reduce-scatter writes it, and the others work on it in place.
  std::byte* data = nullptr;
  /// One for each rank, as large as `data`: all-gather's outputs, or reduce-scatter's inputs.
  std::vector<std::byte*> parts;
  /// For each wait on a peer.
  std::chrono::milliseconds timeout = default_collective_timeout;
};

/// "all_reduce (sum) of 16 bytes of float32".
std::string describe(const Signature& signature);

/// Throws std::invalid_argument if a group of that size cannot make the call.
void check(const Call& call, int size);

}  // namespace oarlock::collective

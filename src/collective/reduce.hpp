#pragma once

#include "oarlock/collective.hpp"

namespace oarlock::collective {

bool can_reduce(DType dtype, Reduction reduction);

/// Folds `bytes` of each source into `result`, first to last, so that the bits do not depend on who
/// does it. `result` may be the first or second source, and must overlap no other.
void reduce(std::byte* result, std::span<const std::byte* const> sources, size_t bytes, DType dtype,
            Reduction reduction);

}  // namespace oarlock::collective

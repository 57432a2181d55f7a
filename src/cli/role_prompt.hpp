#pragma once

#include "spec/options.hpp"

namespace oarlock::cli {

/// Asks on standard error for roles, reads a line for each answer, and prints the flags that
/// would do the same.
std::vector<Setting> ask_for_roles();

}  // namespace oarlock::cli

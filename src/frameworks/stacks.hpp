#pragma once

#include "model/stacks.hpp"

namespace oarlock::frameworks {

/// Reads what Python's faulthandler wrote on the main thread. `busy` is whether the process had
/// work to do. `code_folder` is left out of paths, since it differs between hosts.
Stack read_python_stack(std::string_view dump, bool busy, const std::string& code_folder);

}  // namespace oarlock::frameworks

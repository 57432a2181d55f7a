#pragma once

#include "os/files.hpp"

namespace oarlock::os {

/// The Python side of the installation that this program belongs to.
struct Installation {
  std::string python;
  fs::path package;
  bool has_tensorboard = false;
};

/// Found once, on first use.
const Installation& installation();

}  // namespace oarlock::os

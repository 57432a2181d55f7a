#pragma once

#include "os/files.hpp"

namespace oarlock::agent {

/// The Python side of the Oarlock that this program belongs to.
struct Installation {
  std::string python;
  fs::path package;
};

/// Found once, on first use.
const Installation& installation();

}  // namespace oarlock::agent

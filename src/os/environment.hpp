#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace oarlock::os {

using Environment = std::map<std::string, std::string>;

Environment current_environment();
std::optional<std::string> variable(const std::string& name);

/// As exec takes them: "NAME=value".
std::vector<std::string> assignments(const Environment& environment);

}  // namespace oarlock::os

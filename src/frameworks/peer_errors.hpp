#pragma once

#include <string_view>

namespace oarlock::frameworks {

/// Whether a traceback, or the end of a task's standard error, says only that another task went
/// away. Such a task is a victim, and not the cause.
bool tells_of_lost_peer(std::string_view text);

}  // namespace oarlock::frameworks

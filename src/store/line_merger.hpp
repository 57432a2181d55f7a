#pragma once

#include <string>
#include <string_view>

namespace oarlock::store {

/// Puts several writers' text on one screen, each line behind its writer's prefix. A partial line
/// is shown as it comes, and ended when someone else writes.
class LineMerger {
 public:
  /// `writer` tells apart sources that share a prefix, such as a task's two streams.
  std::string add(std::string_view prefix, int writer, std::string_view text);
  /// What it takes to get to the start of a line.
  std::string end_line();
  bool mid_line() const { return mid_line_; }

 private:
  std::string prefix_;
  int writer_ = 0;
  bool mid_line_ = false;
  bool prefix_due_ = true;
};

/// "[worker-0] ".
std::string prefix_for(std::string_view task);

}  // namespace oarlock::store

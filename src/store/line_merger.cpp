#include "store/line_merger.hpp"

#include <algorithm>
#include <utility>

namespace oarlock::store {

std::string LineMerger::add(std::string_view prefix, int writer, std::string_view text) {
  std::string shown;
  if (prefix != prefix_ || writer != writer_) {
    shown = end_line();
    prefix_ = prefix;
    writer_ = writer;
  }
  shown.reserve(text.size() * 2);
  while (!text.empty()) {
    const auto line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(line.size());
    // A progress bar returns to the start of its line, and would write over the prefix.
    for (auto rest = line; !rest.empty();) {
      const auto piece = rest.substr(0, std::min(rest.find('\r'), rest.size() - 1) + 1);
      rest.remove_prefix(piece.size());
      const bool only_moves = piece == "\r" || (piece == "\n" && mid_line_);
      if (prefix_due_ && !only_moves) shown += prefix_;
      shown += piece;
      prefix_due_ = piece.back() == '\r' || piece.back() == '\n';
      if (piece != "\r") mid_line_ = piece.back() != '\n';
    }
  }
  return shown;
}

std::string LineMerger::end_line() {
  prefix_due_ = true;
  return std::exchange(mid_line_, false) ? "\n" : "";
}

std::string prefix_for(std::string_view task) { return std::string("[").append(task).append("] "); }

}  // namespace oarlock::store

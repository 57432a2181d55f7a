#include "package/ignore_list.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "spec/values.hpp"

namespace oarlock::package {
namespace {

bool matches(std::span<const std::string> pattern, std::span<const std::string> path) {
  // Which prefixes of the path the pattern's parts so far can cover.
  std::vector<bool> covered(path.size() + 1);
  covered[0] = true;
  for (const auto& part : pattern) {
    if (part == "**") {
      std::fill(std::ranges::find(covered, true), covered.end(), true);
      continue;
    }
    for (size_t length = path.size(); length > 0; --length) {
      covered[length] =
          covered[length - 1] && fnmatch(part.c_str(), path[length - 1].c_str(), 0) == 0;
    }
    covered[0] = false;
  }
  return covered.back();
}

}  // namespace

IgnoreList::IgnoreList(std::string_view text) {
  if (text.find('\0') != text.npos) refuse(".oarlockignore is not UTF-8 text; save it as UTF-8");
  std::string lines(without_byte_order_mark(text));
  std::ranges::replace(lines, '\r', '\n');
  for (const auto& whole : split(lines, '\n')) {
    std::string_view line = trimmed(whole);
    if (line.empty() || line[0] == '#') continue;
    Pattern pattern{.negated = line[0] == '!', .folders_only = line.back() == '/'};
    line.remove_prefix(pattern.negated ? 1 : 0);
    pattern.parts = split(line, '/');
    if (pattern.parts.size() == 1) pattern.parts.insert(pattern.parts.begin(), "**");
    std::erase_if(pattern.parts,
                  [](const std::string& part) { return part.empty() || part == "."; });
    // "data/**" is what is in the folder, and not the folder itself.
    if (!pattern.parts.empty() && pattern.parts.back() == "**") pattern.parts.emplace_back("*");
    patterns_.push_back(std::move(pattern));
  }
}

bool IgnoreList::ignores(const std::string& path, bool is_folder) const {
  const auto parts = split(path, '/');
  for (const auto& pattern : std::views::reverse(patterns_)) {
    if ((is_folder || !pattern.folders_only) && matches(pattern.parts, parts)) {
      return !pattern.negated;
    }
  }
  return false;
}

}  // namespace oarlock::package

#pragma once

#include <string>
#include <vector>

namespace oarlock::package {

/// The patterns of a .oarlockignore file, which mean what they do in .gitignore.
class IgnoreList {
 public:
  explicit IgnoreList(std::string_view text);

  /// `path` is relative to the folder that holds the file.
  bool ignores(const std::string& path, bool is_folder) const;

 private:
  struct Pattern {
    std::vector<std::string> parts;
    bool negated = false;
    bool folders_only = false;
  };

  std::vector<Pattern> patterns_;
};

}  // namespace oarlock::package

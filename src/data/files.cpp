#include "data/files.hpp"

#include <glob.h>

#include <algorithm>
#include <memory>

#include "spec/values.hpp"

namespace oarlock::data {
namespace {

void add_files(const fs::path& path, std::vector<fs::path>& files) {
  if (!fs::is_directory(path)) {
    if (!fs::is_regular_file(path)) refuse("{} is neither a file nor a folder", path.string());
    files.push_back(path);
    return;
  }
  for (const auto& entry : fs::directory_iterator(path)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && !name.starts_with('_')) add_files(entry.path(), files);
  }
}

}  // namespace

std::vector<fs::path> list_files(const std::string& pattern) {
  std::vector<fs::path> files;
  if (fs::exists(pattern)) {
    add_files(pattern, files);
  } else if (pattern.find("**") != std::string::npos) {
    refuse("'**' in {} is not supported; name a folder to read all that is under it", pattern);
  } else {
    glob_t matches{};
    const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&matches, globfree);
    glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches);  // NOLINT(concurrency-mt-unsafe)
    for (const char* match : std::span(matches.gl_pathv, matches.gl_pathc)) add_files(match, files);
  }
  if (files.empty()) refuse("there is no file at {}", pattern);
  std::ranges::sort(files);
  return files;
}

std::string name_in_order(size_t index, const fs::path& file) {
  // The end is kept, for its extension. The name must still fit a file system's 255 bytes.
  constexpr size_t longest = 200;
  const std::string name = file.filename();
  const bool fits = name.size() <= longest;
  const size_t start = fits ? 0 : std::min(name.find('.', name.size() - longest), name.size());
  return fmt::format("{:08}-{}", index, name.substr(start));
}

}  // namespace oarlock::data

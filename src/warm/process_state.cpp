#include "warm/process_state.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "os/files.hpp"

namespace oarlock::warm {
namespace {

bool is_among_packages(std::string_view path) {
  return path.find("/site-packages/") != path.npos || path.find("/dist-packages/") != path.npos;
}

std::string working_folder() { return fs::read_symlink("/proc/self/cwd"); }

}  // namespace

ProcessState::ProcessState(std::string standard_folder, const std::string& program_folder,
                           Names standard_modules)
    : standard_folder_(std::move(standard_folder)), standard_modules_(std::move(standard_modules)) {
  // Libraries that were installed beside the program do not make it one of them.
  for (const auto& folder : {std::string(), std::string("."), working_folder(), program_folder}) {
    holds_libraries_[folder] = is_among_packages(folder + "/");
  }
}

bool ProcessState::holds_libraries(const std::string& folder) {
  const auto [entry, is_new] = holds_libraries_.try_emplace(folder);
  if (!is_new) return entry->second;
  return entry->second = is_among_packages(folder + "/") ||
                         (folder + "/").starts_with(standard_folder_ + "/") ||
                         std::ranges::any_of(entries_of(folder), [](const std::string& name) {
                           return name.ends_with(".dist-info");
                         });
}

void ProcessState::update(std::string arguments, std::span<const std::string> search_path) {
  arguments_ = std::move(arguments);
  search_path_.assign(search_path.begin(), search_path.end());
  library_folders_.clear();
  std::ranges::copy_if(search_path_, std::back_inserter(library_folders_),
                       [this](const std::string& folder) { return holds_libraries(folder); });
}

Variables ProcessState::variables() const {
  Variables variables = os::current_environment();
  variables[folder_variable] = working_folder();
  variables[arguments_variable] = arguments_;
  std::string& path = variables[path_variable];
  for (const auto& folder : library_folders_) path += folder + separator;
  for (const auto& module : changed_modules_) {
    variables[std::string(settings_variable) + module] = wire::unrecorded_value;
  }
  return variables;
}

bool ProcessState::is_installed(std::string_view file) const {
  return is_among_packages(file) ||
         std::ranges::any_of(library_folders_, [&](const std::string& folder) {
           return file.starts_with(folder) && file.substr(folder.size()).starts_with('/');
         });
}

std::string ProcessState::installed_names() const {
  std::string text;
  for (const auto& folder : library_folders_) {
    for (const auto& name : entries_of(folder)) {
      text += name != "__pycache__" ? name + "/" : "";
      // Python reads these as it starts, and an editable install may point elsewhere by now.
      if (name.ends_with(".pth") || name.starts_with("__editable__")) {
        text += std::to_string(digest_of({fs::path(folder) / name}));
      }
    }
  }
  return text;
}

std::optional<std::string> value_in(const Variables& variables, const std::string& name) {
  const auto found = variables.find(name);
  return found != variables.end() ? std::optional(found->second) : std::nullopt;
}

wire::VariableChanges differences(const Variables& from, const Variables& to) {
  Variables different;
  std::ranges::set_symmetric_difference(from, to, std::inserter(different, different.end()));
  wire::VariableChanges changes;
  for (const auto& [name, value] : different) changes[name] = value_in(to, name);
  return changes;
}

std::string assignment(const std::string& name, const std::optional<std::string>& value) {
  return value ? name + "=" + *value : name;
}

std::string top_level(const std::string& module) { return module.substr(0, module.find('.')); }

Names entries_of(const std::string& folder) {
  Names names;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder, ignored)) {
    names.insert(entry.path().filename());
  }
  return names;
}

uint64_t digest_of(const Names& files) {
  constexpr uint64_t multiplier = 0x9e3779b97f4a7c15;
  uint64_t digest = 0;
  for (const auto& path : files) {
    struct stat found{};
    const bool is_file = stat(path.c_str(), &found) == 0 && S_ISREG(found.st_mode);
    digest = (digest + (found.st_mode & S_IFMT)) * multiplier;
    if (!is_file) continue;
    for (const int64_t fact : {static_cast<int64_t>(found.st_ino), found.st_size,
                               found.st_mtim.tv_sec, found.st_mtim.tv_nsec}) {
      digest = (digest + fact) * multiplier;
    }
  }
  return digest;
}

}  // namespace oarlock::warm

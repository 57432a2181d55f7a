#pragma once

#include <span>

#include "os/environment.hpp"
#include "wire/warm_messages.hpp"

// This layer is a library that the start-up hook loads into a warm interpreter. It holds all that
// is known of the imports except Python's own objects, and is forked into each task with them.
namespace oarlock::warm {

using Variables = os::Environment;
using Names = std::set<std::string>;

/// These are treated as variables too. The last two are lists, with `separator` after each item.
constexpr const char* folder_variable = "/folder";
constexpr const char* arguments_variable = "/arguments";
constexpr const char* path_variable = "/path";
/// With a module's name after it, stands for whatever the program has set in that module. A warm
/// interpreter cannot set the same, so this has no value there.
constexpr std::string_view settings_variable = "/settings of ";
constexpr const char* streams_variable = "/settings of the standard streams";
constexpr char separator = '\x1f';

/// What an import can depend on in this process.
class ProcessState {
 public:
  /// The folder of Python's standard library, and the one that Python puts first on its path.
  ProcessState(std::string standard_folder, const std::string& program_folder,
               Names standard_modules);

  /// Only the interpreter can see these.
  void update(std::string arguments, std::span<const std::string> search_path);
  void set_changed_by_program(Names modules) { changed_modules_ = std::move(modules); }

  /// Of the search path they hold only the folders of installed libraries.
  Variables variables() const;
  const std::vector<std::string>& search_path() const { return search_path_; }
  /// As opposed to a folder of the user's own code.
  bool holds_libraries(const std::string& folder);
  bool is_installed(std::string_view file) const;
  bool is_standard(const std::string& module) const { return standard_modules_.contains(module); }
  /// Changes when a library is installed or removed.
  std::string installed_names() const;

 private:
  std::string standard_folder_;
  Names standard_modules_;
  std::map<std::string, bool> holds_libraries_;
  std::string arguments_;
  Names changed_modules_;
  std::vector<std::string> search_path_;
  std::vector<std::string> library_folders_;
};

wire::VariableChanges differences(const Variables& from, const Variables& to);
std::optional<std::string> value_in(const Variables& variables, const std::string& name);
/// "NAME=value", or "NAME" for one that is unset.
std::string assignment(const std::string& name, const std::optional<std::string>& value);
std::string top_level(const std::string& module);

/// The names in a folder; none if it cannot be read.
Names entries_of(const std::string& folder);
/// A number that changes if any of the files does. Of a folder only its existence counts.
uint64_t digest_of(const Names& files);

}  // namespace oarlock::warm

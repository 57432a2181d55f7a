#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "warm/process_state.hpp"

namespace oarlock::warm {

/// A module that the warm interpreter has imported, or tried to.
struct Module {
  std::string name;
  /// Indexes into the graph's imports and modules.
  size_t import = 0;
  /// The one whose import first led to it.
  std::optional<size_t> importer;
  std::vector<size_t> needs;
  /// As they were when its import began.
  std::shared_ptr<const Variables> variables;
  /// Its place in the order in which the imports ended; zero if its own failed.
  size_t loaded = 0;
  bool is_native = false;
  Names variables_read;
  bool can_read_any_variable = false;
  /// Those that it looked at outside the libraries' folders, and their digest at the last fork.
  Names files;
  uint64_t files_digest = 0;
};

/// Something that a task does when it takes a module.
struct Effect {
  enum class Kind : char { variable = 'v', output = 'o', python = 'p' };
  size_t module = 0;
  Kind kind = Kind::python;
  /// "NAME=value" or "NAME", the bytes that were printed, or the interpreter's number for it.
  std::string text;
  int stream = 0;
};

/// An import that no other led to.
struct OutermostImport {
  Variables variables_before;
  Variables variables_after;
  /// The variables whose values in the program it was not given.
  Names secrets;
  std::vector<size_t> modules;
};

/// A reason why a task must not take a module.
struct Conflict {
  size_t module = 0;
  /// Follows "importing MODULE".
  std::string cause;
  Names variables;
};

/// Some of the modules of one import.
struct Part {
  size_t import = 0;
  std::vector<size_t> modules;
};

/// The preloaded modules: what each needs, what its import depended on, and what that did.
struct Graph {
  std::deque<Module> modules;
  std::deque<OutermostImport> imports;
  std::deque<Effect> effects;
  /// The last try at each.
  std::unordered_map<std::string, size_t> by_name;
  Names task_variables;

  std::optional<size_t> find(const std::string& name) const;
  bool is_loaded(const std::string& name) const;
  /// Adds a module to the last import, as one that `importer` needs.
  size_t add(const std::string& name, std::optional<size_t> importer,
             std::shared_ptr<const Variables> variables);

  /// The module and all that it needs, in the order of a cold start, less those that are `done`.
  std::vector<Part> needed_for(size_t wanted, const std::vector<bool>& done) const;
  /// The culprits and all that need them, each with the reason of its culprit.
  std::map<size_t, std::string> with_dependents(std::map<size_t, std::string> culprits) const;

  /// The one of these variables that stands for settings which the module can have seen.
  std::optional<std::string> settings_seen_by(const Module& module, const Names& names) const;
  /// The part's modules that read any of these variables. Only if `strict` does one count that may
  /// have: one that can read any variable, or the settings of another module.
  std::vector<Conflict> readers_of(const Names& names, const Part& part, bool strict) const;
  /// The same for the variables that are not as they were when the part was imported.
  std::vector<Conflict> conflicts(const Variables& variables, const Part& part, bool strict) const;
};

}  // namespace oarlock::warm

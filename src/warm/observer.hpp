#pragma once

#include <array>

#include "warm/hazards.hpp"

namespace oarlock::warm {

/// Builds the graph, from what the interpreter says of its imports and what the probe sees them do.
class Observer {
 public:
  Observer(Graph& graph, Hazards& hazards, const ProcessState& process)
      : graph_(graph), hazards_(hazards), process_(process) {}

  /// An import begins. If it is the outermost, it lacks the program's values of `secrets`.
  void enter(const std::string& name, const Names& secrets);
  /// The innermost ends. `needs` are what it asked for that was there already.
  void leave(bool has_loaded, bool is_native, std::span<const std::string> needs);
  /// The last import has put this module straight into sys.modules.
  void add_alias(const std::string& name);

  /// The module that is being imported.
  std::optional<size_t> current() const;
  /// No name stands for any variable.
  void note_read(const std::string& variable);
  void add_python_effect(size_t module, const std::string& number);

  const Names& library_files() const { return library_files_; }

 private:
  /// Puts what has happened since the last call down to the module that is being imported.
  void note_changes();
  void note_file(size_t module, const std::string& path, bool is_made);
  bool is_between_libraries(const std::string& name) const;

  Graph& graph_;
  Hazards& hazards_;
  const ProcessState& process_;
  std::vector<size_t> stack_;
  std::shared_ptr<const Variables> variables_;
  std::array<off_t, 2> printed_{};
  size_t loaded_ = 0;
  Names library_files_;
};

}  // namespace oarlock::warm

#pragma once

#include "warm/graph.hpp"

namespace oarlock::warm {

/// Finds what imports do to the process that forks must not share.
class Hazards {
 public:
  explicit Hazards(const Graph& graph) : graph_(graph) {}

  /// Why each of these modules must be imported in each task.
  const std::map<size_t, std::string>& found() const { return found_; }
  void exclude(size_t module, const std::string& reason) { found_.emplace(module, reason); }
  /// `cause` follows "importing MODULE".
  void add(size_t module, const std::string& cause,
           std::string_view advice = "import it only where it is needed");
  /// For what is known only to have happened among the modules of that one's library.
  void add_library(size_t module, const std::string& cause);

  /// Called whenever the imports pass from one library to another. What is new is `module`'s.
  void look(std::optional<size_t> module);
  void note_file_made(size_t module, const std::string& path) { made_.emplace(path, module); }
  void note_temporary(size_t module, const std::string& path) { temporary_[path] = module; }
  void note_exit_handler(size_t module) { with_exit_handlers_.insert(module); }
  void note_shared_memory(size_t module) { with_shared_memory_.insert(module); }
  /// Adds the descriptors, threads, memory and files that are still there now that the imports are
  /// over.
  void settle();
  void remove_temporary_files() const;

 private:
  const Graph& graph_;
  std::map<size_t, std::string> found_;
  std::map<std::pair<std::string, std::string>, std::optional<size_t>> descriptors_;
  std::map<std::string, std::optional<size_t>> threads_;
  std::map<std::string, size_t> made_;
  std::map<std::string, size_t> temporary_;
  std::set<size_t> with_exit_handlers_;
  std::set<size_t> with_shared_memory_;
};

}  // namespace oarlock::warm

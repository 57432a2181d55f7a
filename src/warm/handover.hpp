#pragma once

#include "warm/graph.hpp"

namespace oarlock::warm {

/// Hands a task the preloaded modules, a part at a time, if what they depended on is as it was.
class Handover {
 public:
  Handover(Graph& graph, const ProcessState& process)
      : graph_(graph), process_(process), done_(graph.modules.size()) {}

  bool holds(const std::string& name) const;
  /// The first that the task must take to have this module; nothing if it is not held.
  std::optional<Part> next_part(const std::string& name) const;
  std::optional<Conflict> check(const Part& part, bool by_statement, bool is_starting) const;
  /// The part's top-level modules that the program's search path may lead elsewhere for.
  std::vector<std::string> doubtful_names(const Part& part) const;
  /// Returns the indexes of the effects that the task must now bring about.
  std::vector<size_t> take(const Part& part);
  /// Leaves a module, and what needs it, to be imported anew. Native code cannot be, so it stays.
  void give_up(size_t module);

 private:
  Graph& graph_;
  const ProcessState& process_;
  std::vector<bool> done_;
};

}  // namespace oarlock::warm

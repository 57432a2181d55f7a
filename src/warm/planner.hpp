#pragma once

#include "warm/observer.hpp"

namespace oarlock::warm {

/// How a program begins, as far as its source shows. It is only a guess.
struct Head {
  struct Setting {
    std::string name;
    std::string value;
    bool only_if_unset = false;
  };
  /// `from module import names`, and what the program has set since the import before.
  struct Import {
    std::vector<Setting> settings;
    std::string module;
    std::vector<std::string> names;
  };
  /// A module that `library` is likely to load on first use, and the variables that the program
  /// sets anywhere.
  struct LazyPart {
    std::string library;
    std::string module;
    Names written;
  };

  /// The last has no module, and holds the settings that come after every import.
  std::vector<Import> imports{1};
  std::vector<LazyPart> lazy_parts;
  Names files;
  /// One of them cannot be parsed, as in the middle of an edit.
  bool is_broken = false;

  void add_import(const std::string& module, std::vector<std::string> names) {
    imports.back().module = module;
    imports.back().names = std::move(names);
    imports.emplace_back();
  }
};

/// Decides what the warm interpreter imports, and whether it is then fit to fork.
class Planner {
 public:
  /// The interpreter sets these variables, and then runs `from module import names`.
  struct Step {
    wire::VariableChanges changes;
    std::string module;
    std::vector<std::string> names;
  };

  Planner(Graph& graph, Hazards& hazards, const Observer& observer, const ProcessState& process)
      : graph_(graph), hazards_(hazards), observer_(observer), process_(process) {}

  void receive(wire::Preload request);
  const wire::Preload& request() const { return request_; }
  /// The variables that each task has, and this interpreter does not.
  const Names& unknown() const { return unknown_; }
  /// True if the head must be read again, into head().
  bool begin_head();
  Head& head() { return head_; }
  /// True if there are steps to take before the answer.
  bool begin_steps();
  /// The last has no module, and puts the variables back.
  Step next_step();
  /// Of the step that is being taken.
  const Names& secrets() const { return secrets_; }
  wire::FromInterpreter answer();

 private:
  struct Planned {
    std::string module;
    std::vector<std::string> names;
    /// What is listed among the preloaded libraries.
    std::string shown;
    const wire::Import* recorded = nullptr;
    const Head::Import* leading = nullptr;
    const Head::LazyPart* lazy = nullptr;
  };

  std::string head_digest() const;
  bool has_head_changed() const;
  bool have_files_changed() const;
  bool is_as_recorded() const;
  void plan_steps();
  void judge(const Planned& step);
  wire::Stale exclusions() const;

  Graph& graph_;
  Hazards& hazards_;
  const Observer& observer_;
  const ProcessState& process_;
  wire::Preload request_;
  std::string program_;
  Head head_;
  std::optional<Head> earlier_head_;
  std::optional<std::pair<std::string, uint64_t>> head_version_;
  std::optional<std::pair<std::string, wire::ImportPlan>> carried_out_;
  std::optional<std::pair<std::string, uint64_t>> libraries_version_;
  Variables start_;
  std::deque<Planned> steps_;
  std::optional<Planned> step_;
  size_t imports_judged_ = 0;
  Names secrets_;
  wire::Exclusions wrong_guesses_;
  std::vector<std::string> libraries_;
  Names unknown_;
  size_t modules_digested_ = 0;
  bool is_head_new_ = false;
  bool is_stale_ = false;
};

}  // namespace oarlock::warm

#pragma once

#include <set>
#include <variant>

#include "model/record.hpp"

// What an agent, its warm interpreters and their tasks say to each other about imports. The other
// side of each is src/warm.
namespace oarlock::wire {

/// By name; nothing for a variable that is unset. A process's working folder, arguments and
/// search path are treated as variables too.
using VariableChanges = std::map<std::string, std::optional<std::string>>;

/// Stands in a stored record for a secret. No variable can hold a zero.
constexpr std::string_view unrecorded_value("\0", 1);

/// A library's module that a program imported, other than through another library's import.
struct Import {
  std::string module;
  /// How the task's variables differed, at that moment, from those that it started with.
  VariableChanges variables;
  /// The variables that have no one value there, because tasks or attempts disagreed.
  std::set<std::string> varying;
  /// Whether an import statement of the program's led to it, and not a call of a library.
  bool by_statement = false;
  bool operator==(const Import&) const = default;
  OARLOCK_FIELDS(module, variables, varying, by_statement)
};

/// Why each of these modules must be imported in each task.
using Exclusions = std::map<std::string, std::string>;

/// The reasons that an edit of the program can remove, each with the variables that it has set. One
/// with none lies elsewhere in its source.
using ProgramsReasons = std::map<std::string, std::set<std::string>>;

/// A task's imports since it last sent this, in order. Sent when one was not preloaded, and at
/// exit.
struct Imported {
  std::vector<Import> imports;
  /// All that the task has had to import for itself.
  std::vector<TaskImport> not_preloaded;
  /// The program has come to its end without an error.
  bool finished = false;
  /// Those of excluded modules, which are not among the others.
  std::vector<Import> of_excluded;
  OARLOCK_MESSAGE("imported", imports, not_preloaded, finished, of_excluded)
};

/// The task cannot take a preloaded module, and waits to be ended.
struct ImportConflict {
  /// The last is the one that it was making.
  std::vector<Import> imports;
  std::string module;
  std::string reason;
  /// Those that differ, if that is the reason.
  std::set<std::string> variables;
  OARLOCK_MESSAGE("import_conflict", imports, module, reason, variables)
};

using ImportNews = std::variant<Imported, ImportConflict>;

/// Releases a forked task, once the agent has adopted it. Carries its three standard streams.
struct TaskSetup {
  std::vector<std::string> environment;
  OARLOCK_MESSAGE("task_setup", environment)
};

/// What is known of a program's imports.
struct ImportPlan {
  /// Stands for the imports that led the program. The rest is void if those have changed.
  std::string digest;
  std::vector<Import> imports;
  Exclusions excluded;
  /// Whether nothing but `imports` may be preloaded.
  bool is_limit = false;
  bool operator==(const ImportPlan&) const = default;
  OARLOCK_FIELDS(digest, imports, excluded, is_limit)
};

/// Gets Preloaded, Stale or PreloadRefused. An interpreter imports only what it still lacks.
struct Preload {
  Program program;
  ImportPlan plan;
  /// The variables that differ between tasks or attempts.
  std::vector<std::string> task_variables;
  /// Whether the interpreter was left by an earlier job.
  bool is_new_job = false;
  OARLOCK_MESSAGE("preload", program, plan, task_variables, is_new_job)
};

/// Carries a socket for each task, on which the task awaits its TaskSetup. Gets Forked.
struct Fork {
  OARLOCK_MESSAGE("fork")
};

using ToInterpreter = std::variant<Preload, Fork>;

struct Preloaded {
  std::string digest;
  /// Those that the program asks for, without what they import in turn.
  std::vector<std::string> libraries;
  /// Changes with any edit of the script or of the modules that lead it.
  std::string source_version;
  OARLOCK_MESSAGE("preloaded", digest, libraries, source_version)
};

/// The interpreter holds something that the tasks must not get. An import cannot be undone, so
/// another interpreter must take its place.
struct Stale {
  std::string digest;
  /// What the next must leave out, and what it can import in their place.
  Exclusions excluded;
  std::vector<Import> instead;
  ProgramsReasons programs_reasons;
  OARLOCK_MESSAGE("stale", digest, excluded, instead, programs_reasons)
};

struct PreloadRefused {
  std::string reason;
  OARLOCK_MESSAGE("preload_refused", reason)
};

struct Forked {
  std::vector<int> pids;
  OARLOCK_MESSAGE("forked", pids)
};

using FromInterpreter = std::variant<Preloaded, Stale, PreloadRefused, Forked>;

/// Offers a job to an agent that stays up between jobs. Carries the link to the controller, and
/// its standard input and error. An agent that cannot take the job closes the connection and ends.
struct OfferJob {
  /// A digest of everything that the agent's children inherit.
  std::string conditions;
  Seconds keep_warm{};
  OARLOCK_MESSAGE("offer_job", conditions, keep_warm)
};

/// The connection then closes once nothing of the job is left.
struct JobTaken {
  int pid = 0;
  OARLOCK_MESSAGE("job_taken", pid)
};

using KeptAgentMessage = std::variant<OfferJob, JobTaken>;

}  // namespace oarlock::wire

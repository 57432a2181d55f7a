#pragma once

#include <sys/types.h>

#include "warm/process_state.hpp"

namespace oarlock::warm {

/// Tells the agent what a task imports while it starts up, and what it cannot take.
class TaskRecord {
 public:
  /// `unknown` are the task's variables that the warm interpreter does not have.
  TaskRecord(const ProcessState& process, const wire::ImportPlan& plan, Names unknown);

  /// Whether the program is still recorded, and may be started again.
  bool is_starting() const;
  /// For when the program has done something that cannot be done again.
  void end_start_up() { deadline_ = {}; }
  /// Whether an import that this thread begins now is one to record.
  bool wants_import() const;

  /// These three are about the calling thread's innermost import.
  void begin(const std::string& module, bool by_statement, bool is_held);
  void end(bool has_succeeded);
  bool is_by_statement() const;

  /// Asks for the gang to be started again. False if the agent cannot be reached.
  bool reject(const std::string& module, const std::string& reason, const Names& variables);
  void send(bool has_finished);

 private:
  void note_not_preloaded(const std::string& module, Seconds cpu_time);
  bool tell(const wire::ImportNews& news) const;

  const ProcessState& process_;
  const wire::ImportPlan& plan_;
  Names unknown_;
  Variables start_;
  pid_t pid_;
  std::chrono::steady_clock::time_point deadline_;
  std::vector<wire::Import> unsent_;
  std::map<std::string, TaskImport> not_preloaded_;
};

}  // namespace oarlock::warm

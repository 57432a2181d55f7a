#pragma once

#include "agent/output_pipe.hpp"
#include "agent/uplink.hpp"
#include "agent/warm_interpreter.hpp"
#include "wire/task_messages.hpp"

namespace oarlock::agent {

/// One task of one attempt: its process, its output, and what it tells the controller about them.
class TaskProcess {
 public:
  TaskProcess(link::Loop& loop, Uplink& uplink, int attempt, Task task);

  void start_cold(os::Command command, const os::Environment& identity, const std::string& reason);
  void start_warm(ForkedTask forked, const os::Environment& identity, const ForkResult& origin);

  void on_imports(const wire::ImportNews& news);
  void on_raised(wire::Raised raised);
  void on_traceback_printed();
  void on_signalled(int signal);
  void on_over_limit(uint64_t used) { over_limit_ = used; }
  void on_exit(const os::Reaped& end, bool kernel_ran_out_of_memory);

  void resume_output();
  void drain_output();

  const Task& task() const { return task_; }
  /// Zero until it starts. Also the id of its session.
  pid_t pid() const { return pid_; }
  /// What it held of the preloaded libraries when it started.
  uint64_t inherited_memory() const { return inherited_memory_; }

 private:
  /// Returns the task's standard input, output and error.
  std::vector<os::Fd> open_streams();
  bool send_output(Stream stream, std::string_view bytes);

  link::Loop& loop_;
  Uplink& uplink_;
  int attempt_;
  Task task_;
  pid_t pid_ = 0;
  uint64_t inherited_memory_ = 0;
  /// Null after a cold start.
  WarmInterpreter* interpreter_ = nullptr;
  int generation_ = 0;
  std::string last_import_;
  std::optional<uint64_t> over_limit_;
  bool signalled_ = false;
  bool killed_ = false;
  bool printing_traceback_ = false;
  std::string last_words_;
  std::deque<OutputPipe> pipes_;
  std::optional<link::Channel<wire::FromTask, wire::ToTask>> setup_;
};

}  // namespace oarlock::agent

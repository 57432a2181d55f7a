#pragma once

#include "agent/import_record.hpp"
#include "link/connection.hpp"
#include "os/process.hpp"

namespace oarlock::agent {

class WarmInterpreter;

/// A child of the agent, forked from a warm interpreter. It waits on `socket` for its TaskSetup,
/// and exits if the socket closes first.
struct ForkedTask {
  pid_t pid = 0;
  os::Fd socket;
};

struct ForkResult {
  /// Empty if the tasks must start cold.
  std::vector<ForkedTask> tasks;
  std::string reason;
  std::vector<std::string> preloaded;
  /// What to tell of the tasks' imports, and which of its processes they were forked from.
  WarmInterpreter* interpreter = nullptr;
  int generation = 0;
};

/// What an interpreter is to be ready for.
struct WarmProgram {
  os::Command command;
  Program program;
  std::vector<std::string> task_variables;
  std::shared_ptr<ImportRecord> record;
};

/// An interpreter that has imported a program's libraries. It goes on to import what the tasks turn
/// out to need, and is started again if it dies or holds something that they cannot use.
class WarmInterpreter {
 public:
  using Callback = std::function<void(ForkResult)>;
  static constexpr size_t largest_batch = 64;

  explicit WarmInterpreter(link::Loop& loop) : loop_(loop), catch_up_(loop) {}
  WarmInterpreter(const WarmInterpreter&) = delete;
  WarmInterpreter& operator=(const WarmInterpreter&) = delete;
  ~WarmInterpreter();

  /// Requests are served in order. The callback may run before this returns.
  void fork(WarmProgram program, size_t count, Callback callback);
  /// `previous` is the task's last import, and is brought up to date.
  void learn(const wire::Imported& news, std::string& previous);
  void learn(const wire::ImportConflict& conflict, int generation, std::string& previous);
  /// Makes it ready for another job.
  void end_job();

  /// Zero unless it is running.
  pid_t pid() const { return pid_; }
  void on_reaped(pid_t pid);

 private:
  struct Request {
    size_t count = 0;
    Callback callback;
    std::vector<os::Fd> sockets;
    /// Whether the interpreter has been asked to check itself for this request.
    bool checked = false;
  };

  void launch();
  void discard();
  void serve();
  void send_plan();
  void answer(ForkResult result);
  void on_message(const wire::FromInterpreter& message);
  void on_forked(const wire::Forked& forked);

  link::Loop& loop_;
  WarmProgram program_;
  pid_t pid_ = 0;
  /// Counts the processes that have been started.
  int generation_ = 0;
  int conflicting_generation_ = 0;
  /// The processes that have died or gone stale since one was last of use.
  int deaths_ = 0;
  int stale_ = 0;
  std::optional<link::Channel<wire::FromInterpreter, wire::ToInterpreter>> channel_;
  /// The plan that it was last sent, and the record behind that if it has yet to answer.
  wire::ImportPlan plan_;
  std::shared_ptr<ImportRecord> awaited_;
  bool wants_to_catch_up_ = false;
  bool is_new_job_ = false;
  link::Timer catch_up_;
  std::vector<std::string> preloaded_;
  std::optional<std::string> refusal_;
  std::deque<Request> requests_;
};

}  // namespace oarlock::agent

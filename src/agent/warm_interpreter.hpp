#pragma once

#include <set>

#include "link/connection.hpp"
#include "os/process.hpp"
#include "wire/task_messages.hpp"

namespace oarlock::agent {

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
};

/// An interpreter that has imported a program's libraries. It is started again if it dies or the
/// program changes.
class WarmInterpreter {
 public:
  using Callback = std::function<void(ForkResult)>;
  static constexpr size_t largest_batch = 64;

  WarmInterpreter(link::Loop& loop, os::Command command, wire::WarmPlan plan);
  WarmInterpreter(const WarmInterpreter&) = delete;
  WarmInterpreter& operator=(const WarmInterpreter&) = delete;
  ~WarmInterpreter();

  /// Requests are served in order. The callback may run before this returns.
  void fork(size_t count, Callback callback);
  /// Zero unless it is running.
  pid_t pid() const { return pid_; }
  void on_reaped(pid_t pid);

 private:
  struct Request {
    size_t count = 0;
    Callback callback;
    std::vector<os::Fd> sockets;
    int launches = 0;
  };

  void launch();
  void discard();
  void serve();
  void answer(ForkResult result);
  void on_message(const wire::FromInterpreter& message);

  link::Loop& loop_;
  os::Command command_;
  wire::WarmPlan plan_;
  pid_t pid_ = 0;
  std::optional<link::Channel<wire::FromInterpreter, wire::ToInterpreter>> channel_;
  /// The interpreter's account of itself, once it is ready.
  std::optional<std::string> ready_;
  std::optional<std::string> refusal_;
  std::deque<Request> requests_;
};

}  // namespace oarlock::agent

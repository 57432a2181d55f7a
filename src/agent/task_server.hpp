#pragma once

#include <list>

#include "agent/task_process.hpp"

namespace oarlock::agent {

/// Answers the calls of one attempt's tasks. They connect when they have something to say, and
/// inherit no descriptor, so a wrapper script between the agent and the program changes nothing.
class TaskServer {
 public:
  /// Finds a task by id; null if it is not on this host.
  using FindTask = std::function<TaskProcess*(int)>;

  TaskServer(link::Loop& loop, Uplink& uplink, int attempt, FindTask find_task);

  const std::string& address() const { return address_; }
  /// Handles all that a task has sent, so that the controller hears it before the task's exit.
  void drain(const TaskProcess& task);

 private:
  struct Caller {
    Caller(link::Loop& loop, os::Fd socket) : channel(loop, std::move(socket)) {}
    link::Channel<wire::FromTask, wire::ToTask> channel;
    TaskProcess* task = nullptr;
  };

  void await_callers();
  void accept_waiting();
  void on_message(Caller& caller, wire::FromTask message);

  link::Loop& loop_;
  Uplink& uplink_;
  int attempt_;
  FindTask find_task_;
  std::string address_;
  link::Watch listener_;
  std::list<Caller> callers_;
};

}  // namespace oarlock::agent

#pragma once

#include <list>

#include "agent/group_desk.hpp"
#include "agent/load_server.hpp"
#include "agent/stop_desk.hpp"

namespace oarlock::agent {

/// Answers the calls of one attempt's tasks. They connect when they have something to say, and
/// inherit no descriptor, so a wrapper script between the agent and the program changes nothing.
class TaskServer {
 public:
  /// Finds a task by id; null if it is not on this host.
  using FindTask = std::function<TaskProcess*(int)>;

  /// Sends home the files that a task's function has left, and then calls back.
  using StoreResults = std::function<void(const Task&, link::Handler)>;

  TaskServer(link::Loop& loop, Uplink& uplink, SaveServer& saves, LoadServer& loads,
             const Prepare& plan, const Gang& gang, FindTask find_task, StoreResults store_results);

  const std::string& address() const { return address_; }
  /// Handles all that a task has sent, so that the controller hears it before the task's exit.
  void drain(const TaskProcess& task);
  void on_task_ended(const TaskProcess& task) { groups_.on_task_ended(task); }
  void on_window_open();
  StopDesk& stops() { return stops_; }
  const GroupDesk& groups() const { return groups_; }

 private:
  void await_callers();
  void accept_waiting();
  void on_message(Caller& caller, wire::FromTask message, const std::string& payload);
  void welcome(Caller& caller);
  void look_for_reports(Caller& caller);
  void drain_mailboxes(const TaskProcess& task);
  /// Returns whether there were any.
  bool forward_reports(Caller& caller, std::string_view more = {});

  link::Loop& loop_;
  Uplink& uplink_;
  SaveServer& saves_;
  LoadServer& loads_;
  const Prepare& plan_;
  const Gang& gang_;
  FindTask find_task_;
  StoreResults store_results_;
  std::string address_;
  link::Watch listener_;
  std::list<Caller> callers_;
  GroupDesk groups_;
  StopDesk stops_;
};

}  // namespace oarlock::agent

#pragma once

#include "agent/caller.hpp"
#include "agent/wait_survey.hpp"
#include "collective/board.hpp"

namespace oarlock::agent {

/// Hands out the memory of collective groups, and tells a group when a member has gone.
class GroupDesk {
 public:
  GroupDesk(link::Loop& loop, Uplink& uplink, const Prepare& plan);

  /// The caller is a member until its connection closes or its task ends.
  void serve(Caller& caller, const wire::JoinGroup& request);
  void on_caller_gone(const Caller& caller);
  /// A child that the task forked may still hold its connections.
  void on_task_ended(const TaskProcess& task);
  Waits waits() const;

 private:
  struct Group {
    collective::Board board() const { return {mapping.bytes().data(), shape}; }

    collective::Board::Shape shape;
    os::Fd memory;
    os::Mapping mapping;
    int joined = 0;
  };
  struct Seat {
    const Caller* caller;
    std::shared_ptr<Group> group;
    int rank;
  };

  std::shared_ptr<Group> make_group(const wire::JoinGroup& request) const;
  void vacate(const std::function<bool(const Caller&)>& has_gone);

  int ranked_tasks_;
  /// The groups that still await a member, by name.
  std::map<std::string, std::shared_ptr<Group>> forming_;
  std::vector<Seat> seats_;
  std::vector<int> ended_ranks_;
  WaitSurvey survey_;
};

}  // namespace oarlock::agent

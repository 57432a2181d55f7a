#pragma once

#include "collective/member.hpp"
#include "os/memory.hpp"
#include "wire/blocking_connection.hpp"

namespace oarlock::worker {

/// This process's membership of a collective group on its host. It has a connection of its own,
/// whose closing tells the agent that the member has gone.
class Group {
 public:
  /// Those who give one name share one memory. It does not wait for them.
  Group(const std::string& name, int rank, std::vector<int> world_ranks);

  collective::Member& member() { return *member_; }

 private:
  wire::BlockingConnection connection_;
  os::Mapping memory_;
  std::unique_ptr<collective::Member> member_;
};

}  // namespace oarlock::worker

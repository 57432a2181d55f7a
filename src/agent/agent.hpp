#pragma once

#include "agent/host_attempt.hpp"
#include "agent/outpost.hpp"

namespace oarlock::agent {

/// Runs one host's tasks for the controller at the other end of its uplink. It stops the loop
/// when that link ends.
class Agent {
 public:
  /// `outpost` is null for the agent that is the controller's own child.
  Agent(link::Loop& loop, Uplink& uplink, WarmPool& pool, const Outpost* outpost,
        link::Handler on_configured);

  const wire::Parted& parting() const { return parting_; }

 private:
  void obey(Configure& configuration);
  void obey(Prepare& plan);
  void obey(OutputShown& shown);
  void obey(Retire& retire);
  void obey(Dismiss& dismiss);
  template <class Order>
  void obey(Order& order);
  void reap();
  void try_clear();
  void part(wire::Parted parting);

  link::Loop& loop_;
  Uplink& uplink_;
  WarmPool& pool_;
  const Outpost* outpost_;
  link::Handler on_configured_;
  std::unique_ptr<Depot> depot_;
  std::optional<Launcher> launcher_;
  SaveBuffers buffers_;
  std::optional<HostAttempt> attempt_;
  link::Errands errands_;
  wire::Parted parting_;
  bool parted_ = false;
};

}  // namespace oarlock::agent

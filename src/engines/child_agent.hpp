#pragma once

#include "engines/engine.hpp"
#include "engines/kept_agent.hpp"

namespace oarlock::engines {

/// An agent that is the controller's child. If it is killed, its tasks die with it and their
/// descendants fall to the controller, which is a subreaper. Under --keep-warm it is a KeptAgent.
class ChildAgent {
 public:
  /// Starts it, and hands its link to the listener.
  ChildAgent(const EngineContext& context, int id);
  ChildAgent(const ChildAgent&) = delete;
  ChildAgent& operator=(const ChildAgent&) = delete;
  ~ChildAgent();

  int id() const { return id_; }
  /// With loopback for its address.
  const Host& host() const { return host_; }
  /// After its link has closed: ends all that it left, and says how it went.
  std::string collect();

 private:
  int id_;
  Host host_;
  std::optional<KeptAgent> kept_;
  bool collected_ = false;
};

}  // namespace oarlock::engines

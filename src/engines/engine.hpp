#pragma once

#include "link/connection.hpp"
#include "model/messages.hpp"

namespace oarlock::engines {

using AgentLink = link::Channel<FromAgent, ToAgent>;

/// What an engine tells the controller. No call comes from inside a call to the engine.
class EngineListener {
 public:
  virtual ~EngineListener() = default;
  /// An agent that the next on_reserved() may name.
  virtual void on_agent(int agent, std::unique_ptr<AgentLink> link) = 0;
  /// Something that the user should know of the search for room.
  virtual void on_waiting(const std::string& reason) = 0;
  /// The whole gang has room.
  virtual void on_reserved(std::vector<Allocation> allocations) = 0;
  /// It has none, and the engine holds nothing.
  virtual void on_refused(const std::string& reason) = 0;
};

/// Reserves resources and starts one agent on each host. Everything after that is the same on
/// every engine. The destructor releases all, after the controller has closed its links.
class Engine {
 public:
  virtual ~Engine() = default;
  /// Called at first, and again after an agent is lost.
  virtual void reserve() = 0;
  /// The agent's link has closed. Cleans up after it, and says what is known of why it went.
  virtual std::string on_agent_lost(int agent) = 0;
};

std::unique_ptr<Engine> make_engine(link::Loop& loop, const JobRecord& job,
                                    EngineListener& listener);

}  // namespace oarlock::engines

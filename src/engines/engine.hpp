#pragma once

#include "link/connection.hpp"
#include "model/messages.hpp"
#include "store/job_folder.hpp"

namespace oarlock::engines {

using AgentLink = link::Channel<FromAgent, ToAgent>;

/// What an engine tells the controller. No call comes from inside a call to the engine, and the
/// engine outlives each.
class EngineListener {
 public:
  virtual ~EngineListener() = default;
  /// An agent that the next on_reserved() may name.
  virtual void on_agent(int agent, const Host& host, std::unique_ptr<AgentLink> link) = 0;
  /// A host has opened a connection for files.
  virtual void on_file_link(std::unique_ptr<link::TlsSession> session) = 0;
  /// Something that the user should know of the search for room.
  virtual void on_notice(const std::string& text) = 0;
  /// The whole gang has room.
  virtual void on_reserved(std::vector<Allocation> allocations) = 0;
  /// It has none.
  virtual void on_refused(const std::string& reason) = 0;
  /// The gang should be placed again: a host is about to go, if `urgent`, or else one has come.
  virtual void on_move(const std::string& reason, bool urgent) = 0;
  /// Lets every agent go, with its tasks' files sent home, and then calls back; maybe at once.
  virtual void retire_agents(link::Handler then) = 0;
};

/// Reserves resources and starts one agent on each host. Everything after that is the same on
/// every engine. The destructor releases all, after the controller has closed its links.
class Engine {
 public:
  virtual ~Engine() = default;
  /// Called at first, and again after an agent is lost or a move was asked for. With `workers`, the
  /// gang may neither shrink nor grow from that many.
  virtual void reserve(std::optional<int> workers) = 0;
  /// The agent's link has closed, for this reason. Cleans up after it, and says what is known of
  /// why.
  virtual std::string on_agent_lost(int agent, const std::string& reason) = 0;
};

struct EngineContext {
  link::Loop& loop;
  const JobRecord& job;
  store::JobFolder folder;
  EngineListener& listener;
};

std::unique_ptr<Engine> make_local_engine(const EngineContext& context);
std::unique_ptr<Engine> make_hosts_engine(const EngineContext& context);
std::unique_ptr<Engine> make_ray_engine(const EngineContext& context);

inline std::unique_ptr<Engine> make_engine(const EngineContext& context) {
  const EngineKind kind = context.job.spec.cluster.engine;
  return (kind == EngineKind::ray     ? make_ray_engine
          : kind == EngineKind::hosts ? make_hosts_engine
                                      : make_local_engine)(context);
}

/// Takes the port on which a job's other hosts will arrive, and keeps it for the engine. False if
/// another process has it.
bool claim_endpoint(int port);

}  // namespace oarlock::engines

#pragma once

#include <list>
#include <set>

#include "engines/engine.hpp"

namespace oarlock::engines {

/// Listens for a job's hosts. Whoever lacks the secret, has another version or talks nonsense is
/// turned away here, and the job hears nothing of it but a notice.
class Reception {
 public:
  /// Returns why the host cannot be taken, or nothing once it has taken the link.
  using Admit = std::function<std::optional<Dismiss>(const Arrival&, std::unique_ptr<AgentLink>&)>;

  Reception(const EngineContext& context, os::Fd listener, std::string secret, Admit admit);

  int port() const;
  /// Hosts that are this machine may have come by loopback. This gives them the address by which
  /// the others came.
  void make_reachable(std::vector<Allocation>& allocations) const;

 private:
  struct Visitor {
    Visitor(link::Loop& loop) : deadline(loop) {}
    std::string address;
    std::unique_ptr<link::TlsSession> session;
    std::optional<link::Watch> watch;
    std::unique_ptr<AgentLink> link;
    link::Timer deadline;
  };
  using Place = std::list<Visitor>::iterator;

  void await_visitors();
  void shake_hands(Place visitor);
  void greet(Place visitor);
  void dismiss(Place visitor, const Dismiss& dismiss);
  void note_refusal(const Visitor& visitor, const std::string& reason);

  EngineContext context_;
  link::Watch listener_;
  std::string secret_;
  Admit admit_;
  std::list<Visitor> visitors_;
  std::string public_address_;
  std::set<std::string> refusals_;
};

}  // namespace oarlock::engines

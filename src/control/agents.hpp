#pragma once

#include "engines/engine.hpp"

namespace oarlock::control {

/// The controller's links to its agents.
class Agents {
 public:
  void add(int agent, const Host& host, std::unique_ptr<engines::AgentLink> link);
  /// After its link has closed. May run the callback of retire().
  void remove(int agent);

  void send(int agent, const ToAgent& message);
  void send_to_all(const ToAgent& message);

  /// Counts bytes against an agent's window. Returns what to confirm, once that is worth a message.
  std::optional<uint64_t> count(int agent, size_t size);

  /// Has each agent on another host send its tasks' files home and leave, and calls back when
  /// all have gone; maybe at once. A later call replaces the callback.
  void retire(int exit_code, const std::string& summary, link::Handler then);
  /// The names under which agents have sent files: the given agent's first, then the latest first.
  std::vector<std::string> labels(int first) const;
  bool was_retired(int agent) const { return labels_.contains(agent); }
  std::string host_name(int agent) const { return entries_.at(agent).host_name; }
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    std::string host_name;
    std::unique_ptr<engines::AgentLink> link;
    /// What has come against its window since that was last reopened.
    uint64_t unconfirmed = 0;
  };

  void call_back_if_gone();

  std::map<int, Entry> entries_;
  std::map<int, std::string> labels_;
  std::set<std::string> taken_labels_{"incoming", "replaced"};
  std::set<int> retiring_;
  link::Handler when_gone_;
};

}  // namespace oarlock::control

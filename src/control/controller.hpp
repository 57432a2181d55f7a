#pragma once

#include "control/machine/machine.hpp"
#include "control/observer.hpp"
#include "engines/engine.hpp"
#include "store/task_logs.hpp"

namespace oarlock::control {

/// Feeds the machine with events, and carries out its actions.
class Controller : engines::EngineListener {
 public:
  Controller(link::Loop& loop, store::HeldJob job, JobRecord record, Observer& observer);

  /// Returns once the job has ended and nothing of it is left.
  Outcome run();

 private:
  struct Agent {
    std::unique_ptr<engines::AgentLink> link;
    /// Output that has been shown, but not yet confirmed to the agent.
    uint64_t shown = 0;
  };

  void on_agent(int agent, std::unique_ptr<engines::AgentLink> link) override;
  void on_reserved(std::vector<Allocation> allocations) override;
  void on_refused(const std::string& reason) override;
  void on_output(int agent, const Output& output, const std::string& bytes);
  void confirm(int agent, size_t size);

  void handle(const Event& event);
  void act(const Reserve& reserve);
  void act(const Send& send);
  void act(const SendToAll& send);
  void act(const SaveJob& save);
  void act(const SaveAttempt& save);
  void act(const Announce& announce);
  void act(const EndJob& end);
  /// A full disk should cost records and logs, not the training.
  void keep(const std::function<void()>& write);

  link::Loop& loop_;
  store::HeldJob job_;
  Observer& observer_;
  State state_;
  store::TaskLogs logs_;
  link::Timer timer_;
  std::optional<Time> deadline_;
  std::unique_ptr<engines::Engine> engine_;
  std::map<int, Agent> agents_;
  Outcome outcome_;
  bool warned_of_disk_ = false;
};

}  // namespace oarlock::control

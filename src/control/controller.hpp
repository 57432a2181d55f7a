#pragma once

#include "control/agents.hpp"
#include "control/catalog_thread.hpp"
#include "control/file_service.hpp"
#include "control/observer.hpp"
#include "control/stack_requests.hpp"
#include "control/tensorboard.hpp"
#include "engines/engine.hpp"
#include "store/report_log.hpp"
#include "store/task_logs.hpp"

namespace oarlock::control {

/// Feeds the machine with events, and carries out its actions.
class Controller : engines::EngineListener {
 public:
  Controller(link::Loop& loop, store::HeldJob job, JobRecord record, Observer& observer);

  /// Returns once the job has ended and nothing of it is left.
  Outcome run();
  void handle(Event event);
  const JobRecord& record() const { return state_.job; }

 private:
  void on_agent(int agent, const Host& host, std::unique_ptr<engines::AgentLink> link) override;
  void on_file_link(std::unique_ptr<link::TlsSession> session) override;
  void on_notice(const std::string& text) override;
  void on_reserved(std::vector<Allocation> allocations) override;
  void on_refused(const std::string& reason) override;
  void on_move(const std::string& reason, bool urgent) override;
  void retire_agents(link::Handler then) override;

  void hear(int agent, AgentNews& news, const std::string& payload);
  void hear(int agent, const Output& output, const std::string& bytes);
  void hear(int agent, const Reports& reports, const std::string& batch);
  void hear(int agent, const Arrival& arrival, const std::string& payload);
  void hear(int agent, const StopAsked& asked, const std::string& payload);
  void hear(int agent, const HostNotice& notice, const std::string& payload);
  /// Null unless the task is one of this agent's, in the current attempt.
  const Task* find_task(int agent, int attempt, int task) const;
  void confirm(int agent, size_t size);
  void start_tensorboard();
  void release();

  void act(const Reserve& reserve);
  void act(const Send& send);
  void act(const SendToAll& send);
  void act(const SaveJob& save);
  void act(const SaveAttempt& save);
  void act(const SaveAttemptSoon& save);
  void act(const OpenReports& open);
  void act(const ResumeReports& resume);
  void act(const Announce& announce);
  void act(const SaveStacks& save);
  void act(const ShowReserved& show);
  void act(const ShowCheckpoint& show);
  void act(const Round& round);
  void act(const EndRun& end);
  void act(const EndJob& end);
  /// A full disk should cost records and logs, not the training.
  void keep(const std::function<void()>& write);

  link::Loop& loop_;
  store::HeldJob job_;
  Observer& observer_;
  State state_;
  store::TaskLogs logs_;
  std::optional<store::ReportLog> reports_;
  link::Timer timer_;
  link::Timer save_timer_;
  std::optional<Time> deadline_;
  std::optional<TensorBoard> tensorboard_;
  std::unique_ptr<engines::Engine> engine_;
  Agents agents_;
  std::optional<FileService> files_;
  link::Timer time_limit_;
  Time started_;
  bool signalled_ = false;
  bool warned_of_disk_ = false;
  StackRequests stack_requests_;
  CatalogThread checkpoints_;
};

}  // namespace oarlock::control

#pragma once

#include "agent/caller.hpp"
#include "agent/part_writer.hpp"

namespace oarlock::agent {

/// Serves one attempt's saves on this host: it lends the slots, and has what they hold written.
class SaveServer {
 public:
  /// `on_idle` runs whenever writing has paused, and may destroy this.
  SaveServer(link::Loop& loop, Uplink& uplink, SaveBuffers& buffers, Depot& depot,
             const Prepare& plan, const link::Handler& on_idle);

  void serve(Caller& caller, const wire::BeginSave& request);
  void serve(Caller& caller, wire::EndSave& request);
  void serve(Caller& caller, const wire::FinishFolder& request);
  void serve(Caller& caller, const wire::SkipSave& request);
  void on_caller_gone(Caller& caller);

  void obey(const PersistSave& order);
  void obey(const SaveReleased& released);
  void obey(const AbandonSaves& /*order*/) { writer_.abandon(); }
  /// The task has been told of a failed save, so its next save need not say it again.
  void forget_failure(int task) { tasks_.at(task).failure.reset(); }

  /// For when every task is gone. Writes what is only in memory, and returns whether all is
  /// written.
  bool finish_writing();
  /// The save of each part that this host has in memory.
  std::vector<SaveId> held() const;

 private:
  struct Filling {
    Caller* caller;
    size_t size;
  };
  struct TaskSaves {
    explicit TaskSaves(link::Loop& loop) : spill(loop) {}

    std::map<SaveForm, int64_t> calls;
    std::deque<std::pair<Caller*, wire::BeginSave>> waiting;
    /// By slot.
    std::map<int, Filling> filling;
    /// The slots whose saves have been made and not yet given to the writer, oldest first.
    std::vector<int> made;
    /// The saves that the controller has not released.
    std::set<SaveId> outstanding;
    /// Why an earlier save failed, until the task has been told.
    std::optional<std::string> failure;
    link::Timer spill;
  };

  SaveId next_save(int task, SaveForm form);
  void grant_waiting(int task);
  void grant(Caller& caller, const wire::BeginSave& request, int slot);
  void refuse_grant(Caller& caller, int slot, const std::string& reason);
  void spill_oldest(int task);
  void fail_folder(int task, int slot, const std::string& failure);
  void write_ready(int task);

  Uplink& uplink_;
  SaveBuffers& buffers_;
  const Prepare& plan_;
  std::map<int, TaskSaves> tasks_;
  PartWriter writer_;
};

}  // namespace oarlock::agent

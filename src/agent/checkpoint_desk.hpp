#pragma once

#include <stop_token>

#include "agent/caller.hpp"
#include "os/work_queue.hpp"

namespace oarlock::agent {

/// Serves one attempt's saves and loads on this host. Its thread writes the parts; it touches only
/// files and the mapping of a busy slot, and posts its results back to the loop.
class CheckpointDesk {
 public:
  /// `on_idle` runs whenever the last write under way has ended.
  CheckpointDesk(link::Loop& loop, Uplink& uplink, SaveBuffers& buffers, const Prepare& plan,
                 link::Handler on_idle);
  CheckpointDesk(const CheckpointDesk&) = delete;
  CheckpointDesk& operator=(const CheckpointDesk&) = delete;
  ~CheckpointDesk();

  void serve(Caller& caller, const wire::BeginSave& request);
  void serve(Caller& caller, wire::EndSave& request);
  void serve(Caller& caller, const wire::SkipSave& request);
  void serve(Caller& caller, const wire::Load& request);
  void serve(Caller& caller, const wire::LoadFinished& request);
  void on_caller_gone(Caller& caller);

  void obey(const CheckpointGiven& given);
  void obey(const SaveFailed& failed);

  bool is_writing() const { return writes_ > 0; }
  /// The saves of which this host has a part in memory.
  std::vector<SaveId> held() const;

 private:
  struct Filling {
    Caller* caller;
    size_t size;
  };
  struct TaskSaves {
    std::map<SaveForm, int64_t> calls;
    std::deque<std::pair<Caller*, wire::BeginSave>> waiting;
    /// By slot.
    std::map<int, Filling> filling;
    /// Why an earlier save failed, until the task has been told.
    std::optional<std::string> failure;
  };

  SaveId next_save(int task, SaveForm form);
  void grant_waiting(int task);
  void grant(Caller& caller, const wire::BeginSave& request, int slot);
  void write_part(int task, SaveSlot& slot);
  void on_written(int task, SaveSlot& slot, PartWritten part);
  fs::path staging(const SaveId& save) const;

  link::Loop& loop_;
  Uplink& uplink_;
  SaveBuffers& buffers_;
  const Prepare& plan_;
  link::Handler on_idle_;
  std::map<int, TaskSaves> tasks_;
  std::map<int, std::pair<Caller*, wire::Load>> loads_;
  int loads_asked_ = 0;
  /// The task whose slot each caller is reading, and the slot.
  std::map<Caller*, std::pair<int, SaveSlot*>> lent_;
  int writes_ = 0;
  link::Lifetime lifetime_;
  std::stop_source abandon_;
  os::WorkQueue writer_;
};

}  // namespace oarlock::agent

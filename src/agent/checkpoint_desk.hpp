#pragma once

#include "agent/caller.hpp"
#include "agent/depot.hpp"
#include "link/errands.hpp"

namespace oarlock::agent {

/// Serves one attempt's saves and loads on this host, and fetches its datasets.
class CheckpointDesk {
 public:
  /// Parts go through `writes`, which touches only the depot and the mapping of a busy slot.
  CheckpointDesk(link::Loop& loop, Uplink& uplink, SaveBuffers& buffers, Depot& depot,
                 link::Errands& writes, const Prepare& plan);

  void serve(Caller& caller, const wire::BeginSave& request);
  void serve(Caller& caller, wire::EndSave& request);
  void serve(Caller& caller, const wire::SkipSave& request);
  void serve(Caller& caller, const wire::Load& request);
  void serve(Caller& caller, const wire::LoadFinished& request);
  void serve(Caller& caller, const wire::FetchDataset& request);
  void on_caller_gone(Caller& caller);

  void obey(const CheckpointGiven& given);
  void obey(const SaveFailed& failed);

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
  bool lend_memory(Caller& caller, const wire::Load& request, wire::Loaded loaded);

  Uplink& uplink_;
  SaveBuffers& buffers_;
  Depot& depot_;
  link::Errands& writes_;
  const Prepare& plan_;
  std::map<int, TaskSaves> tasks_;
  std::map<int, std::pair<Caller*, wire::Load>> loads_;
  int loads_asked_ = 0;
  /// The task whose slot each caller is reading, and the slot.
  std::map<Caller*, std::pair<int, SaveSlot*>> lent_;
  link::Errands fetches_;
};

}  // namespace oarlock::agent

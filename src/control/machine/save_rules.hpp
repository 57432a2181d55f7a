#pragma once

#include "control/machine/state.hpp"

// Who has a part in which save, and what to say when one is missing.
namespace oarlock::control {

inline size_t parts_of(const SaveId& save, const Placement& placement) {
  return part_count(save.form, placement.world_size);
}

inline bool has_part_in(int task, const SaveId& save, const Placement& placement) {
  return task >= save.owner && std::cmp_less(task - save.owner, parts_of(save, placement));
}

inline bool is_at_rest(const TaskStatus& status) { return status.finished || status.serving; }

inline std::string lacks_part(const SaveId& save, const Task& task) {
  if (save.form == SaveForm::state) {
    return fmt::format("rank 0 did not make call {} to save_checkpoint()", save.sequence);
  }
  return fmt::format("{} did not make call {} to {}, which every rank must", task.name,
                     save.sequence,
                     save.form == SaveForm::shards ? "save_checkpoint_shard()"
                     : save.form == SaveForm::pieces
                         ? "save_checkpoint() (the state is sharded)"
                         : "checkpoint_dir() (pass all_ranks=False for a lone writer)");
}

inline bool is_kept_in_memory(const SaveId& save, const RunSpec& run) {
  return run.persist_every && !is_folder(save.form);
}

}  // namespace oarlock::control

#pragma once

#include <array>
#include <memory>

#include "os/memory.hpp"
#include "wire/task_messages.hpp"

namespace oarlock::agent {

/// `kept` is a part that is only in memory, and `unfinished` a folder whose files are still to
/// come. A `ready` one waits for the task's earlier parts.
enum class SlotUse : uint8_t { free, filling, kept, unfinished, ready, writing };

/// Room for one save. It belongs to the agent, so it outlives the task that filled it.
struct SaveSlot {
  os::Fd memory;
  /// Changes when the memory is replaced.
  int64_t memory_id = 0;
  /// Shared with the thread that writes it out.
  std::shared_ptr<os::Mapping> mapping;
  SlotUse use = SlotUse::free;
  SaveId save;
  /// Zero unless it holds the whole of that save's part.
  size_t size = 0;

  /// Memory that is on loan is left to its readers, and replaced.
  void make_room(size_t wanted);
  /// The loan lasts as long as the descriptor, or any mapping of it, in any process.
  os::Fd lend() const;
};

/// Every task's slots, by task id. They last from one attempt to the next.
using SaveBuffers = std::map<int, std::array<SaveSlot, wire::buffers_per_task>>;

}  // namespace oarlock::agent

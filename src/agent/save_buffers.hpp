#pragma once

#include <array>
#include <memory>

#include "os/memory.hpp"
#include "wire/task_messages.hpp"

namespace oarlock::agent {

/// Room for one save. It belongs to the agent, so it outlives the task that filled it.
struct SaveSlot {
  os::Fd memory;
  /// Shared with the thread that writes it out.
  std::shared_ptr<os::Mapping> mapping;
  /// A task is filling it, or it is being written.
  bool busy = false;
  int readers = 0;
  SaveId save;
  /// Zero unless it holds the whole of that save's part.
  size_t size = 0;

  void make_room(size_t wanted);
};

/// Every task's slots, by task id. They last from one attempt to the next.
using SaveBuffers = std::map<int, std::array<SaveSlot, wire::buffers_per_task>>;

}  // namespace oarlock::agent

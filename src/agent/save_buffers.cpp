#include "agent/save_buffers.hpp"

#include <fcntl.h>

#include "os/files.hpp"

namespace oarlock::agent {

void SaveSlot::make_room(size_t wanted) {
  if (memory && !os::claim_unless_in_use(os::reopen(memory.get(), O_RDONLY).get())) {
    memory.reset();
    mapping.reset();
  }
  if (mapping && mapping->bytes().size() >= wanted) return;
  // Untouched pages cost nothing, and a state that grows a little then needs no new mapping.
  constexpr size_t unit = size_t{1} << 20;
  const size_t capacity = ((wanted + (wanted / 4)) / unit + 1) * unit;
  if (!memory) {
    memory = os::make_shared_memory("oarlock-checkpoint", 0);
    ++memory_id;
  }
  os::resize_file(memory.get(), capacity);
  mapping = std::make_shared<os::Mapping>(os::Mapping::read_only(memory.get(), capacity));
}

os::Fd SaveSlot::lend() const {
  os::Fd lent = os::reopen(memory.get(), O_RDONLY);
  os::mark_in_use(lent.get());
  return lent;
}

}  // namespace oarlock::agent

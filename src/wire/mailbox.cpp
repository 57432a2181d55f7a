#include "wire/mailbox.hpp"

#include <algorithm>

namespace oarlock::wire {

bool Mailbox::put(std::string_view record) {
  const uint64_t end = written_.load(std::memory_order_relaxed);
  if (record.size() > capacity - (end - taken_)) return false;
  const size_t copied = record.copy(&ring_[end % capacity], capacity - (end % capacity));
  record.copy(ring_.data(), record.size(), copied);
  // Sequentially consistent, like stop_looking(), so that one side always sees the other.
  written_ = end + record.size();
  return true;
}

std::string Mailbox::take() {
  const uint64_t start = taken_;
  // A task that scribbles on its own memory must not take the agent with it.
  const size_t size = std::min<uint64_t>(written_ - start, capacity);
  const size_t first = std::min<size_t>(size, capacity - (start % capacity));
  std::string batch(&ring_[start % capacity], first);
  batch.append(ring_.data(), size - first);
  taken_ = start + size;
  return batch;
}

bool Mailbox::stop_looking() {
  agent_is_looking_ = 0;
  return written_ == taken_;
}

}  // namespace oarlock::wire

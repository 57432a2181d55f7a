#include "collective/board.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

// Rounds and sleepers are sequentially consistent. A poster stores its round and then looks for
// sleepers, and a sleeper counts itself and then looks at the rounds: with acquire and release
// alone, each could miss the other.
namespace oarlock::collective {

size_t Board::Shape::slot_bytes() const {
  // Small slots stay in the cache. Large ones save rounds, which in a crowd cost a sleep each.
  const size_t wanted = crowded ? size_t{1} << 20 : size_t{256} << 10;
  return std::max(wanted, size * size_t{4096});
}

size_t Board::Shape::total_bytes() const {
  return sizeof(Header) + (size_t{2} * size * (sizeof(Notice) + slot_bytes()));
}

Board::Board(std::byte* memory, Shape shape)
    : shape_(shape),
      header_(reinterpret_cast<Header*>(memory)),
      notices_(reinterpret_cast<Notice*>(header_ + 1)),
      slots_(reinterpret_cast<std::byte*>(notices_ + (size_t{2} * shape.size))) {}

std::byte* Board::slot(int rank, uint32_t round) const {
  return slots_ + (((2 * rank) + (round % 2)) * shape_.slot_bytes());
}

void Board::post(int rank, uint32_t round) const {
  notice(rank, round).core.store(sched_getcpu(), std::memory_order_relaxed);
  notice(rank, round).round = round;
  if (header_->sleepers != 0 && is_complete(round)) ring();
}

bool Board::has_posted(int rank, uint32_t round) const {
  return notice(rank, round).round == round;
}

uint32_t Board::last_posted(int rank) const {
  const uint32_t even = notice(rank, 0).round;
  const uint32_t odd = notice(rank, 1).round;
  return odd == even + 1 ? odd : even;
}

bool Board::is_complete(uint32_t round) const {
  for (int rank = 0; rank < shape_.size; ++rank) {
    if (!has_posted(rank, round)) return false;
  }
  return true;
}

bool Board::awaits_this_core(uint32_t round) const {
  const int core = sched_getcpu();
  for (int rank = 0; rank < shape_.size; ++rank) {
    if (!has_posted(rank, round) && notice(rank, round - 1).core == core) return true;
  }
  return false;
}

void Board::mark_gone(int rank) const {
  notice(rank, 0).gone = true;
  ring();
}

std::optional<int> Board::deserter(uint32_t round) const {
  for (int rank = 0; rank < shape_.size; ++rank) {
    // In this order, or a rank that posts and leaves between the two looks would be accused.
    if (notice(rank, 0).gone && !has_posted(rank, round)) return rank;
  }
  return std::nullopt;
}

void Board::ring() const {
  ++header_->bell;
  syscall(SYS_futex, &header_->bell, FUTEX_WAKE, INT32_MAX, nullptr, nullptr, 0);
}

void Board::sleep(uint32_t round, std::chrono::nanoseconds longest) const {
  ++header_->sleepers;
  const uint32_t bell = header_->bell;
  if (!is_complete(round) && !deserter(round)) {
    const timespec limit{longest.count() / std::nano::den, longest.count() % std::nano::den};
    syscall(SYS_futex, &header_->bell, FUTEX_WAIT, bell, &limit, nullptr, 0);
  }
  --header_->sleepers;
}

}  // namespace oarlock::collective

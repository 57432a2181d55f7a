#include "data/pass.hpp"

#include <numeric>

namespace oarlock::data {

Pass::Pass(std::shared_ptr<Cursor> cursor, Batching batching, std::optional<int64_t> epoch)
    : cursor_(std::move(cursor)), batching_(batching), epoch_(epoch) {}

void Pass::begin() {
  if (std::exchange(has_begun_, true)) return;
  Cursor& cursor = *cursor_;
  jumps_ = cursor.jumps_;
  if (epoch_ && *epoch_ != cursor.slots_[0].position.epoch) {
    ahead_ = {cursor.fingerprint_, *epoch_};
    return;
  }
  slot_ = cursor.free_slot();
  Cursor::Slot& slot = cursor.slots_[slot_];
  if (epoch_ && *epoch_ != slot.position.epoch) slot.position = {cursor.fingerprint_, *epoch_};
  slot.pass = number_ = ++cursor.passes_;
  ahead_ = slot.start = slot.position;
}

Cursor::Slot* Pass::held_slot() const {
  auto& slots = cursor_->slots_;
  return number_ != 0 && slot_ < slots.size() && slots[slot_].pass == number_ ? &slots[slot_]
                                                                              : nullptr;
}

DataPosition Pass::ahead() {
  const std::scoped_lock lock(cursor_->mutex_);
  begin();
  return ahead_;
}

// A loop that draws each batch with `next(iter(loader))` must not get the same one for ever.
uint64_t Pass::current_variant() const {
  return (slot_ << 24) + std::max<uint64_t>(ahead_.peeks, 1) - 1;
}

uint64_t Pass::variant() {
  const std::scoped_lock lock(cursor_->mutex_);
  begin();
  return current_variant();
}

size_t Pass::slot() {
  const std::scoped_lock lock(cursor_->mutex_);
  begin();
  return slot_;
}

bool Pass::may_be_peek() {
  const std::scoped_lock lock(cursor_->mutex_);
  return held_slot() != nullptr && slot_ == 0 && cursor_->expected_peeks_ > 0;
}

void Pass::take() {
  const std::scoped_lock lock(cursor_->mutex_);
  Cursor& cursor = *cursor_;
  // A load in the middle of a loop moves that loop, unless batches are already on their way.
  if (has_begun_ && !is_closed_ && number_ != 0 && jumps_ != cursor.jumps_ && taken_.empty()) {
    has_begun_ = false;
    epoch_.reset();
  }
  begin();
  cursor.dropping_last_ = batching_.drop_last;
  const Step step = next_step(cursor.rows_left(ahead_), cursor.share_, batching_);
  rows_.resize(step.count);
  if (step.count == 0) return push_end();
  place_ = ahead_.rows + step.first;
  std::iota(rows_.begin(), rows_.end(), place_);
  cursor.find_rows(ahead_, current_variant(), rows_);
  push_batch(step.total,
             next_step(cursor.rows_left(ahead_) - step.total, cursor.share_, batching_).count == 0);
}

void Pass::count_batch(uint64_t rows) {
  const std::scoped_lock lock(cursor_->mutex_);
  begin();
  push_batch(rows, false);
}

void Pass::count_end() {
  const std::scoped_lock lock(cursor_->mutex_);
  begin();
  push_end();
}

void Pass::push_batch(uint64_t rows, bool is_last) {
  ahead_.rows += rows;
  ++ahead_.batches;
  taken_.push_back({ahead_, true, is_last});
}

void Pass::push_end() {
  ahead_ = cursor_->start_of(ahead_.epoch + 1, ahead_, false);
  taken_.push_back({ahead_, false});
}

void Pass::deliver() { deliver_taken(false); }

void Pass::deliver_rest() { deliver_taken(true); }

void Pass::deliver_taken(bool all) {
  Cursor& cursor = *cursor_;
  std::unique_lock lock(cursor.mutex_);
  Cursor::Slot* slot = held_slot();
  for (bool done = false; !done && !taken_.empty(); taken_.pop_front()) {
    Taken& taken = taken_.front();
    done = taken.is_batch && !all;
    if (slot == nullptr) continue;
    slot->position = std::move(taken.after);
    slot->gave_last_batch = taken.is_last;
    slot->delivered += taken.is_batch ? 1 : 0;
  }
  if (slot == nullptr || (slot->delivered <= 1 && !all)) return;
  cursor.note_real_pass(slot_);
  if (all && slot_ == 1 && cursor.slots_[0].pass != 0 && cursor.slots_[0].delivered <= 1) {
    cursor.is_first_slot_idle_ = true;
  }
  if (slot_ != 0 || !cursor.tell_) return;
  const auto tell = std::exchange(cursor.tell_, nullptr);
  const DataPosition start = slot->start;
  lock.unlock();
  tell(start);
}

void Pass::close() {
  const std::scoped_lock lock(cursor_->mutex_);
  if (std::exchange(is_closed_, true)) return;
  // `zip` may drop an iterator without asking it for anything, and that too ends a resumed epoch.
  begin();
  if (held_slot() != nullptr) cursor_->close(slot_);
}

}  // namespace oarlock::data

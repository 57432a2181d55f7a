#include "data/cursor.hpp"

#include <algorithm>
#include <ranges>

namespace oarlock::data {
namespace {

constexpr uint64_t unknown_size = uint64_t{1} << 62;

std::string fingerprint_of(std::string text, const RowOrder& order) {
  for (const auto& selection : order.selections) {
    text += fmt::format(" {}+{}", selection.first, selection.count);
    if (selection.seed) text += fmt::format("~{}", *selection.seed);
  }
  return order.epoch_seed ? fmt::format("{} ~{}", text, *order.epoch_seed) : text;
}

}  // namespace

Cursor::Cursor(const std::string& contents, RowOrder order, Share share)
    : fingerprint_(fingerprint_of(contents, order)),
      order_(std::move(order)),
      share_(share),
      size_(order_.selections.empty() ? unknown_size : order_.selections.back().count),
      slots_{{{fingerprint_}}} {
  if (share.even && size_ < share.ranks) {
    refuse(
        "the dataset has {} for {}, so some rank would get no batch; pass even=False if the "
        "ranks do not wait for each other",
        counted(size_, "row"), counted(share.ranks, "rank"));
  }
}

bool Cursor::divides_like(const Cursor& other) const {
  return share_ == other.share_ && fingerprint_ == other.fingerprint_;
}

std::vector<DataPosition> Cursor::positions() const {
  const std::scoped_lock lock(mutex_);
  std::vector<DataPosition> positions;
  positions.reserve(slots_.size());
  for (const Slot& slot : slots_) positions.push_back(slot.position);
  positions[0].leading_peeks =
      std::max(leading_peeks_, slots_[0].pass != 0 ? peeks_since_load_ : 0);
  // With no pass after it, the first may have been an epoch of the loop.
  const bool is_followed = slots_[0].pass != 0 || closed_since_load_ != 1;
  positions[0].leading_batches = is_followed || is_leading_known_ ? leading_batches_ : 0;
  return positions;
}

bool Cursor::restore(std::vector<DataPosition> positions) {
  const std::scoped_lock lock(mutex_);
  const bool fits = std::ranges::all_of(positions, [&](const DataPosition& at) {
    return at.fingerprint == fingerprint_ && at.epoch >= 0 && at.carried <= size_ &&
           at.rows <= at.carried + size_;
  });
  if (!fits || positions.empty()) positions = {{fingerprint_}};
  expected_peeks_ = leading_peeks_ = std::exchange(positions[0].leading_peeks, 0);
  leading_batches_ = std::exchange(positions[0].leading_batches, 0);
  is_leading_known_ = leading_batches_ > 0;
  closed_since_load_ = 0;
  if (positions[0] != slots_[0].position) ++jumps_;
  slots_.clear();
  for (DataPosition& at : positions) {
    // Release 0.1.0 did not count batches, and its positions must not pass for peeks.
    if (at.rows > 0 && at.batches == 0) at.batches = 2;
    slots_.push_back({std::move(at)});
  }
  peeks_since_load_ = 0;
  has_read_since_load_ = is_first_slot_idle_ = false;
  return fits;
}

void Cursor::note_fresh_start() {
  const std::scoped_lock lock(mutex_);
  close_peeks();
  peeks_since_load_ = leading_peeks_ = leading_batches_ = closed_since_load_ = 0;
  has_read_since_load_ = false;
}

int64_t Cursor::jumps() const {
  const std::scoped_lock lock(mutex_);
  return jumps_;
}

int64_t Cursor::epoch() const {
  const std::scoped_lock lock(mutex_);
  return slots_[is_first_slot_idle_ ? 1 : 0].position.epoch;
}

void Cursor::go_to_epoch(int64_t epoch, bool drop_last) {
  const std::scoped_lock lock(mutex_);
  close_peeks();
  // The program has said where its loop begins.
  expected_peeks_ = 0;
  if (epoch != slots_[0].position.epoch) {
    slots_[0] = {start_of(epoch, slots_[0].position, drop_last)};
  }
}

uint64_t Cursor::count_batches(int64_t epoch, Batching batching) const {
  const std::scoped_lock lock(mutex_);
  const DataPosition& at = slots_[0].position;
  return data::count_batches(size_ + (epoch == at.epoch ? at.carried : 0), share_, batching);
}

uint64_t Cursor::count_batches_left(Batching batching) const {
  const std::scoped_lock lock(mutex_);
  return data::count_batches(rows_left(slots_[0].position), share_, batching);
}

size_t Cursor::free_slot() {
  const auto index =
      static_cast<size_t>(std::ranges::find(slots_, uint64_t{0}, &Slot::pass) - slots_.begin());
  if (index == slots_.size()) slots_.push_back({{fingerprint_}});
  return index;
}

void Cursor::close(size_t index) {
  Slot& slot = slots_[index];
  DataPosition at = slot.position;
  if (index == 0) is_first_slot_idle_ = false;
  if (index == 0 && expected_peeks_ > 0 && slot.delivered <= 1) {
    --expected_peeks_;
    at = slot.start;
  } else if (index == 0 && repeats_leading_pass(slot)) {
    at = slot.start;
  } else if (at.batches > 1 || slot.gave_last_batch) {
    note_real_pass(index);
    at = start_of(at.epoch + 1, at, false);
  } else {
    // A peek uses up no epoch, so ranks stay in step even if only one of them peeks.
    if (index == 0 && !has_read_since_load_) ++peeks_since_load_;
    at.peeks += std::exchange(at.batches, 0);
    at.rows = 0;
  }
  slot = {std::move(at)};
}

bool Cursor::repeats_leading_pass(const Slot& slot) {
  const bool has_ended = slot.position.epoch != slot.start.epoch;
  if (slot.position.batches <= 1 && !has_ended) return false;
  const uint64_t broken_off_at = has_ended ? 0 : slot.delivered;
  ++closed_since_load_;
  if (is_leading_known_) {
    if (closed_since_load_ > 1) return false;
    is_leading_known_ = broken_off_at == leading_batches_;
    if (!is_leading_known_) leading_batches_ = 0;
    return is_leading_known_;
  }
  if (closed_since_load_ == 1 && slot.start.batches == 0) leading_batches_ = broken_off_at;
  // Passes of one length are the epochs of a loop that cuts each short.
  if (closed_since_load_ == 2 && broken_off_at == leading_batches_) leading_batches_ = 0;
  return false;
}

void Cursor::close_peeks() {
  if (slots_[0].pass != 0 && slots_[0].delivered <= 1) close(0);
}

void Cursor::note_real_pass(size_t index) {
  if (index != 0) return;
  expected_peeks_ = 0;
  is_first_slot_idle_ = false;
  if (!std::exchange(has_read_since_load_, true)) {
    leading_peeks_ = std::max(leading_peeks_, peeks_since_load_);
  }
}

DataPosition Cursor::start_of(int64_t epoch, const DataPosition& from, bool drop_last) const {
  const bool carries = epoch == from.epoch + 1 && share_.even && !drop_last && !dropping_last_ &&
                       rows_left(from) < share_.ranks;
  return {fingerprint_, epoch, 0, carries ? rows_left(from) : 0};
}

void Cursor::find_rows(const DataPosition& at, uint64_t variant, std::span<uint64_t> places) const {
  const auto old_count =
      static_cast<size_t>(std::ranges::lower_bound(places, at.carried) - places.begin());
  for (uint64_t& place : places) {
    place = place < at.carried ? size_ - at.carried + place : place - at.carried;
  }
  if (order_.epoch_seed) {
    // Stream 0 is that of a shuffle that is made once.
    const uint64_t stream = static_cast<uint64_t>(at.epoch) + (variant << 32);
    if (old_count > 0)
      Permutation(size_, *order_.epoch_seed, stream).apply(places.first(old_count));
    Permutation(size_, *order_.epoch_seed, stream + 1).apply(places.subspan(old_count));
  }
  for (const auto& selection : std::views::reverse(order_.selections)) {
    if (selection.seed) Permutation(selection.count, *selection.seed, 0).apply(places);
    for (uint64_t& place : places) place += selection.first;
  }
}

}  // namespace oarlock::data

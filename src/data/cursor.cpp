#include "data/cursor.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace oarlock::data {
namespace {

std::string fingerprint_of(std::string text, const RowOrder& order) {
  for (const auto& selection : order.selections) {
    text += fmt::format(" {}+{}", selection.first, selection.count);
    if (selection.seed) text += fmt::format("~{}", *selection.seed);
  }
  return order.epoch_seed ? fmt::format("{} ~{}", text, *order.epoch_seed) : text;
}

}  // namespace

Cursor::Cursor(const std::string& contents, RowOrder order, Share share)
    : contents_(contents),
      order_(std::move(order)),
      share_(share),
      size_(order_.selections.at(order_.selections.size() - 1).count),
      position_{fingerprint_of(contents, order_)} {
  if (share.even && size_ < share.ranks) {
    refuse(
        "the dataset has {} for {}, so some rank would get no batch; pass even=False if the "
        "ranks do not wait for each other",
        counted(size_, "row"), counted(share.ranks, "rank"));
  }
}

DataPosition Cursor::position() const {
  const std::scoped_lock lock(mutex_);
  return position_;
}

bool Cursor::restore(const DataPosition& position) {
  const std::scoped_lock lock(mutex_);
  const bool fits = position.fingerprint == position_.fingerprint && position.epoch >= 0 &&
                    position.carried <= size_ && position.rows <= position.carried + size_;
  const DataPosition wanted = fits ? position : DataPosition{position_.fingerprint};
  if (std::exchange(position_, wanted) != wanted) ++jumps_;
  gave_last_batch_ = false;
  return fits;
}

int64_t Cursor::jumps() const {
  const std::scoped_lock lock(mutex_);
  return jumps_;
}

void Cursor::go_to_epoch(int64_t epoch, bool drop_last) {
  const std::scoped_lock lock(mutex_);
  if (epoch != position_.epoch) begin_epoch(epoch, drop_last);
}

void Cursor::end_epoch_if_used_up() {
  const std::scoped_lock lock(mutex_);
  if (gave_last_batch_ || (part_uses_up_ && position_.rows > 0)) begin_epoch(position_.epoch + 1);
}

void Cursor::begin_fit() {
  const std::scoped_lock lock(mutex_);
  if (gave_last_batch_) begin_epoch(position_.epoch + 1);
  part_uses_up_ = true;
}

void Cursor::begin_epoch(int64_t epoch, bool drop_last) {
  const bool carries = epoch == position_.epoch + 1 && share_.even && !drop_last &&
                       !dropping_last_ && rows_left() < share_.ranks;
  position_ = {position_.fingerprint, epoch, 0, carries ? rows_left() : 0};
  gave_last_batch_ = false;
}

std::shared_ptr<Cursor> Cursor::rewound() const {
  return std::make_shared<Cursor>(contents_, order_, share_);
}

std::shared_ptr<Cursor> Cursor::branch(int64_t epoch) const {
  auto copy = rewound();
  if (const DataPosition now = position(); now.epoch == epoch) copy->position_ = now;
  copy->position_.epoch = epoch;
  return copy;
}

bool Cursor::divides_like(const Cursor& other) const {
  return share_.even == other.share_.even && position().fingerprint == other.position().fingerprint;
}

uint64_t Cursor::count_batches(int64_t epoch, Batching batching) const {
  const std::scoped_lock lock(mutex_);
  return data::count_batches(size_ + (epoch == position_.epoch ? position_.carried : 0), share_,
                             batching);
}

void Cursor::take(int64_t epoch, Batching batching, std::vector<uint64_t>& rows) {
  const std::scoped_lock lock(mutex_);
  rows.clear();
  if (epoch != position_.epoch) return;
  if (tell_start_) std::exchange(tell_start_, nullptr)(position_);
  dropping_last_ = batching.drop_last;
  const Step step = next_step(rows_left(), share_, batching);
  if (step.count == 0) return begin_epoch(epoch + 1);
  rows.resize(step.count);
  std::iota(rows.begin(), rows.end(), position_.rows + step.first);
  find_rows(rows);
  position_.rows += step.total;
  gave_last_batch_ = next_step(rows_left(), share_, batching).count == 0;
}

void Cursor::find_rows(std::span<uint64_t> places) const {
  const uint64_t carried = position_.carried;
  const auto old_count =
      static_cast<size_t>(std::ranges::lower_bound(places, carried) - places.begin());
  for (uint64_t& place : places) {
    place = place < carried ? size_ - carried + place : place - carried;
  }
  if (order_.epoch_seed) {
    // Stream 0 is that of a shuffle that is made once.
    const auto epoch = static_cast<uint64_t>(position_.epoch);
    if (old_count > 0) Permutation(size_, *order_.epoch_seed, epoch).apply(places.first(old_count));
    Permutation(size_, *order_.epoch_seed, epoch + 1).apply(places.subspan(old_count));
  }
  for (const auto& selection : std::views::reverse(order_.selections)) {
    if (selection.seed) Permutation(selection.count, *selection.seed, 0).apply(places);
    for (uint64_t& place : places) place += selection.first;
  }
}

}  // namespace oarlock::data

#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "data/permutation.hpp"
#include "data/plan.hpp"
#include "model/checkpoint.hpp"

namespace oarlock::data {

/// Takes `count` rows from `first` on, and shuffles them if there is a seed.
struct Selection {
  uint64_t first = 0;
  uint64_t count = 0;
  std::optional<uint64_t> seed;
};

/// Which of a table's rows a dataset has, and in what order.
struct RowOrder {
  /// Each applies to the result of the one before. The first is of the table.
  std::vector<Selection> selections;
  /// For a further shuffle that differs in each epoch.
  std::optional<uint64_t> epoch_seed;
};

/// One rank's place in a dataset. Any thread may use it.
class Cursor {
 public:
  /// `contents` stands for the table's rows.
  Cursor(const std::string& contents, RowOrder order, Share share);

  DataPosition position() const;
  /// Starts from the beginning, and returns false, if the position is in other data.
  bool restore(const DataPosition& position);
  /// How often a restore has moved it.
  int64_t jumps() const;
  /// Gives up the rest of the current epoch, unless that is the one asked for.
  /// `drop_last` is for a cursor that has not yet been told so by a batch.
  void go_to_epoch(int64_t epoch, bool drop_last);
  /// A loop that takes exactly as many batches as there are never reads to the end. This ends
  /// its epoch, but not one that was restored at its end: the loop has yet to come back to that.
  void end_epoch_if_used_up();
  /// For a reader that decides for itself how many batches make an epoch. Its first pass may
  /// resume one; from then on, any part of an epoch uses it up.
  void begin_fit();
  /// Call it before the cursor is shared between threads.
  void before_first_batch(std::function<void(const DataPosition&)> tell) {
    tell_start_ = std::move(tell);
  }
  /// A cursor that moves by itself: from here, or from the start of another epoch.
  std::shared_ptr<Cursor> branch(int64_t epoch) const;
  /// The same, from the start of the first epoch.
  std::shared_ptr<Cursor> rewound() const;
  bool divides_like(const Cursor& other) const;

  /// Of the whole epoch, however much of it has been read.
  uint64_t count_batches(int64_t epoch, Batching batching) const;
  /// Hands out the next batch, as rows of the table. When `epoch` has no more, `rows` is left
  /// empty and the epoch is over.
  void take(int64_t epoch, Batching batching, std::vector<uint64_t>& rows);

 private:
  uint64_t rows_left() const { return position_.carried + size_ - position_.rows; }
  void begin_epoch(int64_t epoch, bool drop_last = false);
  void find_rows(std::span<uint64_t> places) const;

  std::string contents_;
  RowOrder order_;
  Share share_;
  uint64_t size_;
  mutable std::mutex mutex_;
  DataPosition position_;
  int64_t jumps_ = 0;
  bool dropping_last_ = false;
  bool gave_last_batch_ = false;
  bool part_uses_up_ = false;
  std::function<void(const DataPosition&)> tell_start_;
};

}  // namespace oarlock::data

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
  /// Each applies to the result of the one before. The first is of the table. With none, the
  /// reader finds its rows by itself and only counts them here.
  std::vector<Selection> selections;
  /// For a further shuffle that differs in each epoch.
  std::optional<uint64_t> epoch_seed;
};

/// One rank's place in a dataset. Any thread may use it.
///
/// It has a slot for each pass that is open at one time, and a pass takes the first that is free.
/// Each slot counts its own epochs, so a pass inside another leaves that one alone.
class Cursor {
 public:
  /// `contents` stands for the table's rows.
  Cursor(const std::string& contents, RowOrder order, Share share);

  const std::string& fingerprint() const { return fingerprint_; }
  const Share& share() const { return share_; }
  bool divides_like(const Cursor& other) const;

  /// For each slot, what the loop has been given.
  std::vector<DataPosition> positions() const;
  /// Starts from the beginning, and returns false, if the positions are in other data.
  bool restore(std::vector<DataPosition> positions);
  /// For a load that found no checkpoint. A restart will repeat the peeks that follow.
  void note_fresh_start();
  /// How often a restore has moved it.
  int64_t jumps() const;

  int64_t epoch() const;
  /// Gives up the rest of the current epoch, unless that is the one asked for.
  /// `drop_last` is for a cursor that has not yet been told so by a batch.
  void go_to_epoch(int64_t epoch, bool drop_last);
  /// Of the whole epoch, however much of it has been read.
  uint64_t count_batches(int64_t epoch, Batching batching) const;
  /// What the next pass will give.
  uint64_t count_batches_left(Batching batching) const;

  /// `tell` hears where the first pass that is more than a peek began. Call it before the cursor
  /// is shared between threads.
  void on_first_pass(std::function<void(const DataPosition&)> tell) { tell_ = std::move(tell); }

 private:
  friend class Pass;

  struct Slot {
    DataPosition position;
    /// The number of the pass that is open in it, or 0.
    uint64_t pass = 0;
    /// Where that pass began, and how many batches it has delivered.
    DataPosition start;
    uint64_t delivered = 0;
    bool gave_last_batch = false;
  };

  /// These need the lock.
  size_t free_slot();
  void close(size_t index);
  /// Whether a pass that is closing is the one that an earlier attempt made before its loop.
  bool repeats_leading_pass(const Slot& slot);
  void close_peeks();
  void note_real_pass(size_t index);
  DataPosition start_of(int64_t epoch, const DataPosition& from, bool drop_last) const;

  uint64_t rows_left(const DataPosition& at) const { return at.carried + size_ - at.rows; }
  /// Turns places in an epoch into rows of the table.
  void find_rows(const DataPosition& at, uint64_t variant, std::span<uint64_t> places) const;

  std::string fingerprint_;
  RowOrder order_;
  Share share_;
  uint64_t size_;
  mutable std::mutex mutex_;
  std::vector<Slot> slots_;
  uint64_t passes_ = 0;
  int64_t jumps_ = 0;
  bool dropping_last_ = false;
  /// The peeks between the load and the first real pass: those seen, those that a restart is to
  /// expect, and those that this attempt still expects.
  uint64_t peeks_since_load_ = 0;
  uint64_t leading_peeks_ = 0;
  uint64_t expected_peeks_ = 0;
  bool has_read_since_load_ = false;
  /// The length of the first pass after the load if that was broken off, whether a checkpoint gave
  /// it, and how many passes that were more than peeks have closed since.
  uint64_t leading_batches_ = 0;
  bool is_leading_known_ = false;
  uint64_t closed_since_load_ = 0;
  /// The first slot is held by a peek whose iterator was kept, and the loop runs in the second.
  bool is_first_slot_idle_ = false;
  std::function<void(const DataPosition&)> tell_;
};

}  // namespace oarlock::data

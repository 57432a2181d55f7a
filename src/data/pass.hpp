#pragma once

#include <deque>

#include "data/cursor.hpp"

namespace oarlock::data {

/// One iterator over a cursor's data. Batches may be taken far ahead of the loop, even into later
/// epochs; only those that have been delivered move the cursor. Any thread may use it.
class Pass {
 public:
  /// With an `epoch` that is not the cursor's, the pass repeats that one and moves nothing.
  Pass(std::shared_ptr<Cursor> cursor, Batching batching, std::optional<int64_t> epoch = {});
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() { close(); }

  /// Where the next batch will be taken. The first call of this or of `take` begins the pass.
  DataPosition ahead();
  /// Tells apart the orders of passes that have one epoch's number. It is 0 for the usual one.
  uint64_t variant();
  /// The cursor's slot that it holds.
  size_t slot();
  /// Whether a restart expects this pass to be a peek, since the first attempt's was.
  bool may_be_peek();

  /// Takes the next batch, as rows of the table. If the epoch has no more, `rows()` is left empty
  /// and the next call begins the epoch after.
  void take();
  const std::vector<uint64_t>& rows() const { return rows_; }
  /// The place of the first of them in the epoch's order.
  uint64_t place() const { return place_; }
  /// The same two steps, for a reader that finds its rows by itself. `rows` are of all ranks.
  void count_batch(uint64_t rows);
  void count_end();

  /// The loop has got the oldest batch that was taken and not yet delivered.
  void deliver();
  /// The loop has come to the end of all that was taken.
  void deliver_rest();
  /// Gives up what is left of the epoch, unless the pass was only a peek.
  void close();

 private:
  struct Taken {
    DataPosition after;
    bool is_batch = true;
    bool is_last = false;
  };

  /// These need the cursor's lock.
  void begin();
  Cursor::Slot* held_slot() const;
  void push_batch(uint64_t rows, bool is_last);
  void push_end();
  uint64_t current_variant() const;

  /// Delivers up to and with the first batch, or everything.
  void deliver_taken(bool all);

  std::shared_ptr<Cursor> cursor_;
  Batching batching_;
  std::optional<int64_t> epoch_;
  bool has_begun_ = false;
  bool is_closed_ = false;
  uint64_t number_ = 0;
  size_t slot_ = 0;
  int64_t jumps_ = 0;
  DataPosition ahead_;
  std::deque<Taken> taken_;
  std::vector<uint64_t> rows_;
  uint64_t place_ = 0;
};

}  // namespace oarlock::data

#pragma once

#include "data/cursor.hpp"

// The places of this process in its datasets, which saves record and loads restore.
namespace oarlock::worker {

struct Division {
  /// Without it, a cursor covers every row.
  bool split = true;
  bool even = true;
  /// This rank and the number of ranks, in a group that divides the rows; else the whole job does.
  std::optional<std::pair<uint64_t, uint64_t>> group;
};

/// The same name and data give the same cursor again. With no name, the data serves as one.
std::shared_ptr<data::Cursor> open_cursor(const std::string& name, const std::string& contents,
                                          data::RowOrder order, const Division& division);

/// Fails the job unless every rank that reads the cursor gives the same `digest` for `what`.
void compare_with_other_ranks(const data::Cursor& cursor, const std::string& what,
                              const std::string& digest);

/// Under which checkpoints keep its position.
std::string name_of_cursor(const data::Cursor& cursor);

DataPositions data_positions();
/// Holds for datasets that are opened later too. Throws if the checkpoint is the job's `own` and
/// its data has changed.
void restore_positions(const DataPositions& positions, bool own);
void note_fresh_start();

/// Every cursor begins anew, until the matching `leave_stage_data` puts it back.
void enter_stage_data();
void leave_stage_data();

/// Copies a dataset's files to this host, and returns where they lie.
std::string fetch_dataset(const std::string& name);

}  // namespace oarlock::worker

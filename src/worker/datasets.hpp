#pragma once

#include "data/cursor.hpp"

// The places of this process in its datasets, which saves record and loads restore.
namespace oarlock::worker {

/// The same name and data give the same cursor again. Without `split` it covers every row.
std::shared_ptr<data::Cursor> open_cursor(const std::string& name, const std::string& contents,
                                          data::RowOrder order, bool split, bool even);

DataPositions data_positions();
/// Holds for datasets that are opened later too.
void restore_positions(const DataPositions& positions);
/// For a framework's loop, which knows that its epoch is over without reading to the end.
void end_used_up_epochs();

/// Copies a dataset's files to this host, and returns where they lie.
std::string fetch_dataset(const std::string& name);

}  // namespace oarlock::worker

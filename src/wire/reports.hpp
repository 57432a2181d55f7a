#pragma once

#include "model/report.hpp"

// Reports as protocol buffers; docs/formats.md has the schema. A batch is a run of records, so
// batches can be joined end to end, and a file of reports is one batch.
namespace oarlock::wire {

/// Appends one record. Refuses one that is too deep or too large.
void append_report(std::string& batch, Time time, const Metrics& values, int64_t index = 0);

/// Stops quietly at a record that a crash cut short.
void for_each_report(std::string_view batch, const std::function<void(Report)>& visit);

}  // namespace oarlock::wire

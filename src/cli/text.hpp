#pragma once

#include "model/record.hpp"
#include "store/job_folder.hpp"

namespace oarlock::cli {

using Row = std::vector<std::string>;

/// Columns are left-aligned, two spaces apart.
std::string format_table(const std::vector<Row>& rows);
/// In the local time zone.
std::string format_time(Time time);

/// How a job ended: the cause, then its effects, then where the logs are.
std::string format_outcome(const store::JobFolder& job, const Outcome& outcome);

}  // namespace oarlock::cli

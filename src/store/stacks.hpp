#pragma once

#include "model/stacks.hpp"
#include "store/job_folder.hpp"

// A job keeps the stacks that were taken last.
namespace oarlock::store {

void write_stacks(const JobFolder& job, const StackReport& report);
std::optional<StackReport> read_stacks(const JobFolder& job);

}  // namespace oarlock::store

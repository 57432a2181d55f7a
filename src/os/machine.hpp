#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace oarlock::os {

std::string host_name();
/// The same for two processes only if one kernel runs both.
std::string boot_id();

/// The cores that this process may use, given its affinity and any cgroup quota.
int usable_cores();

/// The machine's memory, or its cgroup's limit if that is less.
uint64_t usable_memory();

/// The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them. OARLOCK_GPUS stands in
/// for the devices found under /dev.
std::vector<std::string> gpus();

/// Whether there is a GPU or another device that a framework might train on.
bool has_accelerator();

/// How many processes the kernel has killed for want of memory in this process's cgroup, or on the
/// machine if the cgroup keeps no count.
uint64_t out_of_memory_kills();

}  // namespace oarlock::os

#pragma once

#include <cstddef>
#include <functional>

namespace oarlock::os {

/// Runs work(0) to work(count - 1) on at most so many threads, this one among them. None is left
/// afterwards. Rethrows the first exception.
void share_among_threads(size_t count, size_t threads, const std::function<void(size_t)>& work);

/// This thread, and those that it starts, keep their share of the CPU, but on waking no longer push
/// another thread off its core.
void run_in_background();

}  // namespace oarlock::os

#include "os/threads.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <system_error>
#include <vector>

#include "os/process.hpp"

namespace oarlock::os {

void run_in_background() {
  const sched_param none{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
}

void share_among_threads(size_t count, size_t threads, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::once_flag failed;
  std::exception_ptr failure;
  const auto share = [&] {
    try {
      for (size_t item = next++; item < count; item = next++) work(item);
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
      next = count;
    }
  };
  {
    std::vector<std::jthread> helpers;
    try {
      while (helpers.size() + 1 < std::min(threads, count)) helpers.push_back(start_thread(share));
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // No more threads can be had, and those that there are will do the work.
    }
    share();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace oarlock::os

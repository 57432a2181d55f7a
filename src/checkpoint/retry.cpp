#include "checkpoint/retry.hpp"

#include <cmath>
#include <condition_variable>

namespace oarlock::checkpoint {

bool Retries::pause_after(int tried, const std::exception& error) const {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  const bool is_full =
      system != nullptr && (system->code().value() == ENOSPC || system->code().value() == EDQUOT);
  if (tried > count || is_full || dynamic_cast<const CheckpointError*>(&error) != nullptr) {
    return false;
  }
  if (tried == 4 && on_delay) on_delay(error.what());
  std::mutex mutex;
  std::unique_lock lock(mutex);
  const Seconds pause = std::min(first_pause * std::pow(4, tried - 1), Seconds(30));
  std::condition_variable_any().wait_for(lock, stop, pause, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace oarlock::checkpoint

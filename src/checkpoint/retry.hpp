#pragma once

#include <stop_token>

#include "oarlock/tensor.hpp"
#include "spec/values.hpp"

namespace oarlock::checkpoint {

/// How often work is tried again after an error that may pass. Each pause is four times the last,
/// up to half a minute.
struct Retries {
  int count = 3;
  Seconds first_pause{0.05};
  std::stop_token stop;
  /// Is given the error once the pauses have become long enough to notice.
  std::function<void(const std::string&)> on_delay;

  /// For remote storage, which may be away for a while: about a quarter of an hour.
  static constexpr int patient_count = 35;

  /// Returns once it is time for try `tried` + 1, and false if there is to be none.
  bool pause_after(int tried, const std::exception& error) const;

  /// A CheckpointError and a full disk are final. `work` must be safe to repeat.
  template <class Work>
  auto run(const Work& work) const {
    for (int tried = 1;; ++tried) {
      try {
        return work();
      } catch (const std::runtime_error& error) {
        if (!pause_after(tried, error)) throw;
      }
    }
  }
};

}  // namespace oarlock::checkpoint

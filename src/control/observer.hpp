#pragma once

#include <functional>

#include "model/messages.hpp"

namespace oarlock::control {

/// Whoever is watching the job. No call may block.
class Observer {
 public:
  virtual ~Observer() = default;
  /// Calls `shown`, on the loop's thread, once the bytes are out of its hands. Until then they
  /// count against their agent's window.
  virtual void on_output(const Task& task, Stream stream, std::string_view bytes,
                         std::function<void()> shown) = 0;
  virtual void on_notice(const std::string& message) = 0;
};

}  // namespace oarlock::control

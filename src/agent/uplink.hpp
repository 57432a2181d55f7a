#pragma once

#include "link/connection.hpp"
#include "model/messages.hpp"

namespace oarlock::agent {

/// The agent's side of its link to the controller. Output and reports are sent against a window
/// that the controller reopens as it is shown, so a slow terminal slows the tasks and nothing else.
class Uplink : public link::Channel<ToAgent, FromAgent> {
 public:
  using Channel::Channel;

  /// Always sends. Returns false if the window is now shut.
  bool send_in_window(const FromAgent& message, std::string_view payload) {
    tell(message, payload);
    unconfirmed_ += window_cost(payload.size());
    return window_is_open();
  }

  bool window_is_open() const { return unconfirmed_ < output_window; }

  /// Returns true if this opened the window again.
  bool confirm(uint64_t cost) {
    const bool was_shut = unconfirmed_ >= output_window;
    unconfirmed_ -= std::min(cost, unconfirmed_);
    return was_shut && unconfirmed_ < output_window;
  }

 private:
  uint64_t unconfirmed_ = 0;
};

}  // namespace oarlock::agent

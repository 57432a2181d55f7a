#pragma once

#include "link/loop.hpp"

namespace oarlock::control {

/// Hears from `oarlock jobs stacks`, which connects, and reads the job's folder once the
/// connection is closed.
class StackRequests {
 public:
  StackRequests(link::Loop& loop, link::Handler on_request);

  const std::string& address() const { return address_; }
  void answer_all() { askers_.clear(); }

 private:
  void await_askers();

  link::Handler on_request_;
  std::string address_;
  link::Watch listener_;
  std::vector<os::Fd> askers_;
};

}  // namespace oarlock::control

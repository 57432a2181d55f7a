#pragma once

#include "os/fd.hpp"

namespace oarlock::os {

/// A TCP port that is bound but not listening. The kernel gives it to nobody who asks for a free
/// port, while a server that names it, with SO_REUSEADDR or SO_REUSEPORT, can still listen on it.
class HeldPort {
 public:
  /// Zero picks a free one. Throws if a named one is in use.
  explicit HeldPort(int number);

  int number() const { return number_; }

 private:
  Fd socket_;
  Fd claim_;
  int number_;
};

}  // namespace oarlock::os

#pragma once

#include "control/machine/machine.hpp"
#include "link/loop.hpp"
#include "os/work_queue.hpp"

namespace oarlock::control {

/// Carries out the machine's actions on checkpoints, in order, on a thread that owns nothing but
/// their files. Results come back as events on the loop.
class CheckpointKeeper {
 public:
  CheckpointKeeper(link::Loop& loop, std::function<void(Event)> handle)
      : loop_(loop), handle_(std::move(handle)) {}

  void act(FindCheckpoint find);
  void act(Commit commit);
  void act(Discard discard);
  void act(Prune prune);
  /// Runs on the loop once all that was asked before is done.
  void when_done(link::Handler handler);

 private:
  void post(Event event);

  link::Loop& loop_;
  std::function<void(Event)> handle_;
  os::WorkQueue files_;
};

}  // namespace oarlock::control

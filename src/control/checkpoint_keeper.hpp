#pragma once

#include "control/machine/machine.hpp"
#include "link/errands.hpp"

namespace oarlock::control {

/// Carries out the machine's actions on checkpoints, in order, on a thread that owns nothing but
/// their files. Results come back as events on the loop.
class CheckpointKeeper {
 public:
  CheckpointKeeper(link::Loop& loop, std::function<void(Event)> handle)
      : handle_(std::move(handle)), files_(loop) {}

  void act(FindCheckpoint find);
  void act(Commit commit);
  void act(Discard discard);
  void act(Prune prune);
  /// Runs on the loop once all that was asked before is done.
  void when_done(link::Handler handler);

 private:
  /// Has `work` fill in the event, which is then handled, with what `work` threw as its failure.
  template <class Result>
  void answer(Result result, std::function<void(Result&)> work);

  std::function<void(Event)> handle_;
  link::Errands files_;
};

}  // namespace oarlock::control

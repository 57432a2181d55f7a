#pragma once

#include "checkpoint/catalog.hpp"
#include "control/machine/machine.hpp"
#include "control/mirror.hpp"

namespace oarlock::control {

/// Carries out the machine's actions on checkpoints, in order, on a thread that owns the run's
/// catalog, and keeps the mirror up with them. Results come back as events on the loop.
class CatalogThread {
 public:
  CatalogThread(link::Loop& loop, std::string controller, std::function<void(Event)> handle,
                Mirror::Notify notify);
  CatalogThread(const CatalogThread&) = delete;
  CatalogThread& operator=(const CatalogThread&) = delete;
  ~CatalogThread() { abandon(); }

  void act(FindCheckpoint find);
  void act(Commit commit);
  void act(Discard discard);
  void act(Prune prune);
  /// Runs on the loop once all that was asked before is done.
  void when_done(link::Handler handler);
  /// The same, once the mirror has caught up too, or has had `patience` to. `then` gets what kept a
  /// checkpoint from the mirror, if anything did.
  void finish(std::optional<Seconds> patience, Mirror::Finished then);
  /// Makes whatever waits for remote storage fail, now and from now on.
  void abandon() { stop_.request_stop(); }

 private:
  /// Has `work` fill in the event, and `then` see it. It is then handled, with what `work` threw as
  /// its failure.
  template <class Result>
  void answer(Result result, std::function<void(Result&)> work, std::function<void(Result&)> then);
  /// For the thread alone.
  checkpoint::Catalog& catalog_at(const std::string& place);
  void finish_pruning();

  std::function<void(Event)> handle_;
  std::stop_source stop_;
  link::Lifetime lifetime_;
  std::function<void(const std::string&)> on_delay_;
  Mirror mirror_;
  link::Timer patience_;
  std::string place_;
  std::unique_ptr<checkpoint::CatalogStore> store_;
  std::optional<checkpoint::Catalog> catalog_;
  link::Errands work_;
};

}  // namespace oarlock::control

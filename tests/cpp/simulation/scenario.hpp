#pragma once

#include <random>
#include <set>

#include "control/machine/machine.hpp"

namespace oarlock::simulation {

OARLOCK_ENUM(Fault, exception, exit_code, signal, out_of_memory, victim, ignored_term,
             endless_evaluator, lost_host, refused_reservation, failed_setup, failed_write,
             failed_commit, store_error, cancel, preemption, move, hang, late_event,
             duplicate_event, spurious_tick)

/// The standard's distributions differ between libraries, and a seed must replay everywhere.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int below(size_t limit) { return static_cast<int>(engine_() % limit); }
  bool one_in(int odds) { return below(odds) == 0; }
  /// Mostly short, so that a long one lets much else overtake it.
  Seconds delay(Seconds longest) { return longest * below(1000) / (one_in(3) ? 1e3 : 1e5); }

 private:
  std::mt19937_64 engine_;
};

/// What the training loop does after its report.
struct Step {
  std::optional<SaveForm> save;
  bool waits = false;
  bool loads = false;
};

/// A job, its program, and the faults that may strike it.
struct Scenario {
  JobSpec spec;
  std::vector<RunSpec> runs;
  /// The slots of each host.
  std::vector<std::vector<Slot>> hosts;
  int world_size = 0;
  std::vector<Step> steps;
  bool loads_at_start = false;
  bool calls_should_stop = false;
  /// Every rank but the lead only serves.
  bool workers_serve = false;
  bool survives_failed_saves = false;
  std::set<Fault> faults;
};

Scenario draw_scenario(Dice& dice);

}  // namespace oarlock::simulation

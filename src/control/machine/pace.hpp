#pragma once

#include <map>

#include "model/placement.hpp"
#include "model/record.hpp"

namespace oarlock::control {

/// The times of each rank's latest reports, and what they show of a slow rank.
class Pace {
 public:
  void add(int rank, Time time);
  /// Whether enough has happened since the last time that this was true.
  bool is_worth_a_look(Time now);
  std::optional<Straggler> straggler(const Placement& placement) const;

 private:
  struct Recent {
    int64_t count = 0;
    std::vector<Time> times;

    /// Of the report with this index, from 0, which must be among the latest.
    Time at(int64_t index) const { return times[index % times.size()]; }
    Seconds usual_interval() const;
  };

  std::optional<Straggler> with_longer_steps(const Placement& placement) const;
  std::optional<Straggler> always_last(const Placement& placement) const;

  std::map<int, Recent> ranks_;
  std::optional<Time> last_look_;
};

}  // namespace oarlock::control

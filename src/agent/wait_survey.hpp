#pragma once

#include <set>

#include "agent/uplink.hpp"

namespace oarlock::agent {

/// Who waits for whom in the shared-memory collectives at one moment, by task id.
struct Waits {
  std::set<int> waiting;
  /// Tasks that are the last of a group, each with the round that it posted before.
  std::map<int, uint32_t> awaited;
};

/// Finds a rank that steadily keeps the others waiting. It samples, so that a collective pays
/// nothing for it.
class WaitSurvey {
 public:
  WaitSurvey(link::Loop& loop, Uplink& uplink, int attempt, std::function<Waits()> look)
      : uplink_(uplink), attempt_(attempt), look_(std::move(look)), timer_(loop) {}

  void start();

 private:
  struct Tally {
    int64_t samples = 0;
    int64_t rounds = 0;
    uint32_t last_round = 0;
  };

  void sample();
  std::optional<TaskAwaited> verdict() const;

  Uplink& uplink_;
  int attempt_;
  std::function<Waits()> look_;
  link::Timer timer_;
  int64_t samples_ = 0;
  std::map<int, Tally> tallies_;
  std::optional<TaskAwaited> told_;
};

}  // namespace oarlock::agent

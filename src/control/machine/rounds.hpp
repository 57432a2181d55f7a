#pragma once

#include <deque>

#include "model/report.hpp"

namespace oarlock::control {

/// Lines up the k-th report of each rank, and notices ranks whose calls do not line up.
class Rounds {
 public:
  Rounds() = default;
  explicit Rounds(int ranks) : ranks_(ranks), unheard_(ranks) {}

  void add_report(int rank, Report report, Time now);
  void add_save(int rank);
  void add_return(int rank);
  /// Ranks that have made no call never will.
  void stop_waiting() { patient_ = false; }

  /// Nothing while a rank is awaited, or after a mismatch.
  std::optional<Round> next(Time now);
  /// When ranks that have made no call stop holding up the first round.
  std::optional<Time> deadline() const { return patient_ ? patience_ends_ : std::nullopt; }
  /// Meaningful once next() has returned nothing.
  const std::optional<std::string>& mismatch() const { return mismatch_; }

 private:
  struct Entry {
    Report report;
    int64_t saves_before = 0;
  };
  struct Rank {
    std::deque<Entry> waiting;
    int64_t reports = 0;
    int64_t saves = 0;
    bool returned = false;
  };

  /// Counts of saves, each with its rank. `fewest` is among the counts that can no longer grow.
  struct SaveRange {
    std::pair<int64_t, int> fewest{INT64_MAX, 0};
    std::pair<int64_t, int> most{0, 0};
  };
  /// A summary of the round that is due, so that a call costs the same in a gang of any size.
  struct Due {
    std::set<int> reporters;
    /// A rank that has returned with no report for it.
    std::optional<int> spent;
    SaveRange in_all;
    SaveRange before_report;
  };

  Rank& note_call(int rank);
  void weigh(int rank);
  void weigh_all();
  void find_mismatch();
  void blame(const Rank& one, const Rank& other);

  std::vector<Rank> ranks_;
  std::set<int> callers_;
  /// Ranks that have neither made a call nor returned.
  int unheard_ = 0;
  Due due_;
  int64_t delivered_ = 0;
  bool patient_ = true;
  std::optional<Time> patience_ends_;
  std::optional<std::string> mismatch_;
};

}  // namespace oarlock::control

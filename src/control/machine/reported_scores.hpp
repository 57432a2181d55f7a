#pragma once

#include <deque>

#include "model/report.hpp"

namespace oarlock::control {

/// What a task's call to save has told, besides its part.
struct SaveCall {
  std::string rank_state;
  /// How many reports the task had made.
  int64_t step = 0;
  /// Those that it gave in the call, or else had reported since its call before.
  Scores scores;
};

/// Turns what the ranks of one attempt report into the scores of its checkpoints.
class ReportedScores {
 public:
  /// Only the metric that ranks the checkpoints is followed on ranks that make no call to save.
  void add(int rank, const Report& report, const std::string& metric);
  /// Whether the rank reports that metric, and has not yet made this many reports.
  bool may_yet_report(int rank, int64_t step) const;

  /// Gives the checkpoint the mean of each number that its state does not have. Call it in the
  /// order of the saves. With `are_told`, the calls named their scores and reports do not count.
  void score(CheckpointInfo& info, const std::map<int, SaveCall>& calls, bool are_told,
             const std::optional<Best>& best);

 private:
  struct Entry {
    int64_t index = 0;
    std::string name;
    double value = 0;
  };
  struct OfRank {
    int64_t count = 0;
    std::deque<Entry> entries;
  };

  std::optional<double> take_mean(const std::string& name, int64_t step,
                                  const std::map<int, SaveCall>& calls);

  std::map<int, OfRank> ranks_;
  std::set<int> reporters_;
  /// For each stage, what was reported before its first save. Any other number may be reported
  /// after the save that it belongs to, as well as before.
  std::map<std::string, std::set<std::string>> reported_first_;
};

}  // namespace oarlock::control

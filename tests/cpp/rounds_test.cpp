#include "control/machine/rounds.hpp"

#include "support.hpp"

namespace oarlock::test {
namespace {

/// Plays each rank's calls in a random interleaving: `r` reports, `s` saves and `.` returns.
std::vector<Round> play(control::Rounds& rounds, std::vector<std::string> calls, Time now = {}) {
  std::vector<Round> delivered;
  std::vector<int64_t> reports(calls.size());
  while (!join(calls, "").empty()) {
    const int rank = pick(0, static_cast<int>(calls.size()) - 1);
    if (calls[rank].empty()) continue;
    if (calls[rank][0] == 'r') rounds.add_report(rank, {.index = ++reports[rank]}, now);
    if (calls[rank][0] == 's') rounds.add_save(rank);
    if (calls[rank][0] == '.') rounds.add_return(rank);
    calls[rank].erase(0, 1);
    while (auto round = rounds.next(now)) delivered.push_back(std::move(*round));
  }
  return delivered;
}

TEST(Rounds, TheVerdictDoesNotDependOnTiming) {
  struct Case {
    const char* calls;
    size_t rounds;
    bool matches;
  };
  for (const Case& one : {Case{"rrr. rrr. rrr.", 3, true},
                          {"rsrs. rsrs.", 2, true},
                          {"srsr. rr. rr.", 2, true},
                          {"rr. . rr.", 2, true},
                          {"rr. rrr. rr.", 2, false},
                          {"srsr. srr.", 1, false},
                          {"rss. rs.", 1, false},
                          {"s. r.", 0, false}}) {
    EXPECT_TRUE(rc::check(one.calls, [&] {
      const auto calls = split(one.calls, ' ');
      control::Rounds rounds(static_cast<int>(calls.size()));
      const auto delivered = play(rounds, calls);
      RC_ASSERT(rounds.mismatch().has_value() != one.matches);
      RC_ASSERT(delivered.size() == one.rounds);
      for (size_t round = 0; round < delivered.size(); ++round) {
        for (const auto& report : delivered[round].reports) {
          RC_ASSERT(std::cmp_equal(report.index, round + 1));
        }
      }
    }));
  }
}

TEST(Rounds, ASilentRankIsLeftOutUntilItReports) {
  control::Rounds rounds(2);
  const Time late(Seconds(10));
  rounds.add_report(0, {}, {});
  EXPECT_FALSE(rounds.next({}));
  EXPECT_TRUE(rounds.deadline() == late);
  EXPECT_THAT(rounds.next(late).value().ranks, ElementsAre(0));
  rounds.add_report(1, {.index = 1}, late);
  rounds.add_report(0, {.index = 2}, late);
  EXPECT_FALSE(rounds.next(late));
  rounds.add_report(1, {.index = 2}, late);
  EXPECT_EQ(rounds.next(late).value().reports.at(1).index, 2);
}

TEST(Rounds, AMismatchNamesTheRanksAndTheirCalls) {
  control::Rounds rounds(2);
  rounds.add_save(0);
  rounds.add_return(0);
  rounds.add_report(1, {}, {});
  EXPECT_FALSE(rounds.next({}));
  EXPECT_EQ(rounds.mismatch().value_or(""),
            "the ranks' calls do not match: rank 0 made 0 calls to report() and 1 to "
            "save_checkpoint() and then returned, but rank 1 made 0 calls to report() and 0 to "
            "save_checkpoint() and then report(). Make the same calls on every rank, or pass "
            "lockstep=False");
}

}  // namespace
}  // namespace oarlock::test

#include "model/failure.hpp"

#include "support.hpp"

namespace oarlock::test {
namespace {

Symptom worker_symptom(int rank, FailureKind kind, std::string summary) {
  return {kind, fmt::format("worker-{}", rank), rank, "node", std::move(summary)};
}

TEST(FailureReport, GivesTheCauseFirstAndOnce) {
  Failure failure{worker_symptom(1, FailureKind::error, "raised ValueError: bad"),
                  {worker_symptom(0, FailureKind::lost_peer, "raised RuntimeError: closed"),
                   worker_symptom(2, FailureKind::error, "raised ValueError: bad"),
                   worker_symptom(3, FailureKind::lost_peer, "was killed by SIGABRT")},
                  {"ps-0"}};
  failure.cause.detail = "Traceback\nValueError: bad\n";
  EXPECT_EQ(describe(failure),
            "worker-1 (rank 1 on node) raised ValueError: bad\n"
            "    Traceback\n"
            "    ValueError: bad\n"
            "Effects:\n"
            "  worker-0, worker-3: lost contact with a peer\n"
            "  worker-2: failed in the same way\n"
            "  ps-0: stopped by Oarlock\n");
}

TEST(FailureReport, AThousandEffectsFitOnAScreen) {
  Failure failure{{.kind = FailureKind::lost_host, .host = "node7", .summary = "was lost"}};
  for (int rank = 0; rank < 1000; ++rank) {
    failure.effects.push_back(worker_symptom(rank, FailureKind::error, std::to_string(rank)));
  }
  const auto lines = split(describe(failure), '\n');
  EXPECT_EQ(lines.size(), 12U);
  EXPECT_EQ(lines[0], "host node7 was lost");
  EXPECT_THAT(lines.back(), HasSubstr("and 983 more: failed in other ways"));
}

TEST(FailureReport, AHeadlineIsOneShortLine) {
  for (const auto& words : {"first\n" + std::string(900, 'x'), "raised " + std::string(900, 'x')}) {
    EXPECT_LT(headline(worker_symptom(0, FailureKind::error, words)).size(), 400U);
  }
}

}  // namespace
}  // namespace oarlock::test

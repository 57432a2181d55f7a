#include "control/machine/restart_policy.hpp"
#include "support.hpp"

namespace oarlock::test {
namespace {

std::set<int64_t> kept_of(const std::vector<std::optional<double>>& losses,
                          const Retention& retention) {
  std::vector<CheckpointRef> checkpoints;
  for (const auto& loss : losses) {
    checkpoints.push_back({.info = {.number = std::ssize(checkpoints) + 1}});
    if (loss) checkpoints.back().info.scores["loss"] = *loss;
  }
  return retained(checkpoints, retention);
}

TEST(Retention, KeepsTheNewestAndTheBest) {
  const std::vector<std::optional<double>> losses{2, 1, std::nullopt, 1, 3, std::nullopt};
  EXPECT_EQ(kept_of(losses, {}).size(), losses.size());
  EXPECT_THAT(kept_of(losses, {2}), ElementsAre(5, 6));
  EXPECT_THAT(kept_of(losses, {.best = Best{"loss"}}), ElementsAre(4, 6));
  EXPECT_THAT(kept_of(losses, {.best = Best{"loss", Order::max, 2}}), ElementsAre(1, 5, 6));
  EXPECT_THAT(kept_of(losses, {2, Best{"loss", Order::min, 2}}), ElementsAre(2, 4, 5, 6));
  EXPECT_EQ(kept_of(losses, {.best = Best{"misspelt"}}).size(), losses.size());
}

TEST(RestartPolicy, RestartsOnlyWhereItIsAskedForOrSafe) {
  using enum FailureKind;
  struct Case {
    control::Run run;
    FailureKind cause;
    const char* verdict;
  };
  const RunSpec function{.call_folder = "call"};
  const std::vector<CheckpointRef> saved(1);
  const std::vector<Case> cases{
      {{}, signal, "no"},
      {{.checkpoints = saved}, signal, "no"},
      {{.loads_checkpoints = true}, signal, "no"},
      {{.checkpoints = saved, .loads_checkpoints = true}, error, "no"},
      {{.checkpoints = saved, .loads_checkpoints = true},
       lost_host,
       "1 of 3 with no new checkpoint"},
      {{.spec = {.max_restarts = 2}, .restarts = 1}, error, "2 of 2"},
      {{.spec = {.max_restarts = 2}, .restarts = 2}, signal, "no"},
      {{.spec = {.max_restarts = 2}}, setup, "no"},
      {{.spec = {.call_folder = "call", .max_restarts = 0}}, signal, "no"},
      {{.spec = function}, error, "no"},
      {{.spec = function, .restarts = 9}, vanished, "1 of 3 with no new checkpoint"},
      {{.spec = function, .restarts_without_checkpoint = 3}, signal, "no"},
      {{.spec = {.max_retries = 5}, .restarts = 4}, out_of_memory, "5 of 5"},
      {{.spec = {.max_retries = 5}}, error, "no"},
      {{.spec = {.max_retries = 5, .retry_exceptions = true}}, error, "1 of 5"}};
  for (const auto& one : cases) {
    EXPECT_EQ(control::restart_after(one.run, {.kind = one.cause}).value_or("no"), one.verdict)
        << "case " << &one - cases.data();
  }
}

}  // namespace
}  // namespace oarlock::test

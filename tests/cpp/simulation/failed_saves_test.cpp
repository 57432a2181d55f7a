#include <gtest/gtest.h>

#include "control/machine/machine.hpp"

namespace oarlock::control {
namespace {

// Too rare an order for the usual seeds to meet.
TEST(FailedSaves, AnEarlierSavesFailureDoesNotHideTheLastOnes) {
  State state{.job = {.spec = {.roles = {{"worker"}}}}};
  const auto handle = [&](Event event) { return step(state, std::move(event), {}); };
  const auto tell = [&](AgentNews news) { return handle(Heard{0, std::move(news)}); };
  const auto save = [](int sequence) { return SaveId{.sequence = sequence}; };
  handle(Begin{});
  handle(Reserved{{{.slots = {Slot{}}}}});
  tell(Prepared{0, {1000}});
  for (const int sequence : {1, 2, 3}) tell(SaveMade{.save = save(sequence)});
  tell(PartWritten{.save = save(1)});
  tell(PartWritten{.save = save(2)});
  tell(PartWritten{.save = save(3), .failure = "the disk is full"});
  handle(CommitEnded{.save = save(1), .failure = "the disk is full"});
  handle(CommitEnded{save(2), {"checkpoints/2"}});

  const auto answer = tell(CheckpointWanted{.only_wait = true});
  EXPECT_TRUE(std::get<CheckpointGiven>(std::get<Send>(answer.at(0)).message).failure);
  tell(TaskExited{});
  tell(Cleared{});
  EXPECT_EQ(name_of(state.job.state), "failed");
}

TEST(FailedSaves, ThoseThatARankNeverJoinsAreBoundedAndNameIt) {
  State state{.job = {.spec = {.roles = {{"worker", 2}}}}};
  Time now;
  const auto tell = [&](AgentNews news) { return step(state, Heard{0, std::move(news)}, now); };
  step(state, Begin{}, now);
  step(state, Reserved{{{.slots = {Slot{}, Slot{}}}}}, now);
  tell(Prepared{0, {1000, 1001}});
  std::vector<std::string> failures;
  for (int sequence = 1; sequence <= 110; ++sequence) {
    now += Seconds(1);
    for (const auto& action : tell(SaveMade{.save = {0, SaveForm::pieces, 0, sequence}})) {
      const auto* send = std::get_if<Send>(&action);
      if (send != nullptr)
        failures.push_back(std::get<SaveReleased>(send->message).failure.value());
    }
  }
  EXPECT_EQ(state.attempt.saves.pending.size(), 100U);
  ASSERT_EQ(failures.size(), 10U);
  EXPECT_NE(failures[0].find("worker-1 did not make call 1 "), std::string::npos) << failures[0];
}

}  // namespace
}  // namespace oarlock::control

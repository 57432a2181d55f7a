#include "control/machine/machine.hpp"
#include "frameworks/stacks.hpp"
#include "support.hpp"

namespace oarlock::control {
namespace {

using testing::HasSubstr;

/// Workers on one host, all started at time zero.
class Watched {
 public:
  explicit Watched(int workers, std::optional<Seconds> hang_timeout = std::nullopt)
      : state{.job = {.spec = {.roles = {{"worker", workers}}, .hang_timeout = hang_timeout}}} {
    handle(Begin{});
    handle(Reserved{{{.slots = std::vector<Slot>(workers)}}});
    handle(Heard{0, Prepared{0, std::vector(workers, 1000)}});
    for (int task = 0; task < workers; ++task) handle(Heard{0, TaskStarted{.task = task}});
  }

  void handle(Event event) {
    for (const auto& action : step(state, std::move(event), now)) {
      if (const auto* said = std::get_if<Announce>(&action); said != nullptr && said->shown) {
        shown.push_back(said->message);
      }
      if (const auto* saved = std::get_if<SaveStacks>(&action)) report = saved->report;
    }
  }

  /// Returns how many seconds from the start the stacks were asked for, or -1 if they never are.
  double wait_for_examination() {
    while (!state.attempt.examination) {
      const auto deadline = next_deadline(state);
      if (!deadline) return -1;
      now = *deadline;
      handle(Tick{});
    }
    return now.time_since_epoch().count();
  }

  void answer(const std::vector<Stack>& stacks) {
    const int request = state.attempt.examination.value().request;
    int task = 0;
    for (const auto& stack : stacks) handle(Heard{0, StackTaken{0, task++, request, stack}});
  }

  State state;
  Time now;
  std::vector<std::string> shown;
  std::optional<StackReport> report;
};

const Stack reducing{Activity::in_collective, "all_reduce\n"};
const Stack sleeping{Activity::waiting, "sleep\n"};
const Stack reading{Activity::waiting, "read\n"};

std::string verdict_on(const std::vector<Stack>& stacks) {
  Watched job(static_cast<int>(stacks.size()));
  job.handle(StacksWanted{});
  job.answer(stacks);
  return job.report.value().verdict;
}

TEST(Hangs, FiveSilentMinutesSaveTheStacksAndKillNothing) {
  Watched job(3);
  job.now += Seconds(100);
  job.handle(Printed{});
  EXPECT_EQ(job.wait_for_examination(), 400);
  job.answer({reducing, sleeping, reducing});
  EXPECT_EQ(job.report.value().suspect, "worker-1");
  EXPECT_THAT(job.report.value().groups.at(1).tasks, testing::ElementsAre("worker-0", "worker-2"));
  EXPECT_THAT(job.shown, testing::ElementsAre(HasSubstr("worker-1 is the only rank")));
  EXPECT_EQ(job.wait_for_examination(), -1);
  EXPECT_EQ(phase_name(job.state), "running");
}

TEST(Hangs, AJobThatIsAlwaysQuietIsToldOfOnce) {
  Watched job(2);
  for (const int due : {300, 600}) {
    EXPECT_EQ(job.wait_for_examination(), due);
    job.answer({sleeping, sleeping});
    job.handle(Reported{});
  }
  EXPECT_THAT(job.shown, testing::ElementsAre(HasSubstr("cannot tell")));
}

TEST(Hangs, TheTimeoutFollowsTheWarning) {
  Watched job(2, Seconds(1000));
  for (const int due : {300, 1000}) {
    EXPECT_EQ(phase_name(job.state), "running");
    EXPECT_EQ(job.wait_for_examination(), due);
    job.answer({reducing, sleeping});
  }
  job.handle(Heard{0, Cleared{}});
  EXPECT_EQ(job.state.job.failure.value().cause.task, "worker-1");
}

TEST(Hangs, AnAttemptThatOutlivesKillIsExplained) {
  Watched job(1);
  job.handle(Cancel{130});
  EXPECT_EQ(job.wait_for_examination(), -1);
  EXPECT_THAT(job.shown,
              testing::ElementsAre(HasSubstr("for worker-0 to stop"), HasSubstr("after KILL")));
}

TEST(Hangs, ASignOfLifeDuringTheExaminationSavesTheAttempt) {
  Watched job(1, Seconds(10));
  EXPECT_EQ(job.wait_for_examination(), 10);
  job.handle(Heard{0, SaveMade{}});
  job.answer({sleeping});
  EXPECT_EQ(job.wait_for_examination(), 20);
}

TEST(Hangs, OutputThatNobodyReadsIsNoHang) {
  Watched job(1, Seconds(10));
  job.wait_for_examination();
  job.answer({{Activity::blocked}});
  EXPECT_EQ(job.wait_for_examination(), 20);
}

TEST(Hangs, NamesARankOnlyWhereTheStacksShowOne) {
  EXPECT_THAT(verdict_on({reducing, {Activity::stopped}, sleeping}),
              HasSubstr("worker-1 is stopped"));
  EXPECT_THAT(verdict_on({reading, reading, sleeping}), HasSubstr("worker-2 is not where"));
  EXPECT_THAT(verdict_on({reducing, reducing}), HasSubstr("cannot tell"));
  EXPECT_THAT(verdict_on({reading, sleeping}), HasSubstr("cannot tell"));
  EXPECT_THAT(verdict_on({reducing, sleeping, sleeping}), HasSubstr("cannot tell"));
}

TEST(Hangs, BackwardIsACollectiveOnlyWhileNothingIsComputed) {
  const std::string dump =
      "Current thread 0x01 (most recent call first):\n"
      "  File \"/env/torch/autograd/graph.py\", line 8 in _engine_run_backward\n"
      "  File \"/copy/train.py\", line 3 in <module>\n";
  EXPECT_EQ(frameworks::read_python_stack(dump, true, "/copy").activity, Activity::running);
  const Stack idle = frameworks::read_python_stack(dump, false, "/copy");
  EXPECT_EQ(idle.activity, Activity::in_collective);
  EXPECT_THAT(idle.main_thread, testing::StartsWith("  File \"train.py\", line 3"));
}

/// Each rank reports 40 times, every `steps[rank]` seconds from `starts[rank]`.
std::string straggler_among(const std::vector<double>& steps, const std::vector<double>& starts) {
  const Watched job(static_cast<int>(steps.size()));
  Pace pace;
  for (int rank = 0; std::cmp_less(rank, steps.size()); ++rank) {
    for (int index = 0; index < 40; ++index) {
      pace.add(rank, Time(Seconds(starts[rank] + (index * steps[rank]))));
    }
  }
  return pace.straggler(job.state.placement).value_or(Straggler{}).task;
}

TEST(Pace, FindsARankThatIsSteadilySlower) {
  EXPECT_EQ(straggler_among({1, 2, 1}, {0, 0, 0}), "worker-1");
  EXPECT_EQ(straggler_among({1, 1, 1}, {0, 0, 0.5}), "worker-2");
  EXPECT_EQ(straggler_among({1, 1, 1}, {0, 0.1, 0.05}), "");
  EXPECT_EQ(straggler_among({1, 1, 1}, {0, 0, 3.5}), "");
  EXPECT_EQ(straggler_among({1, 2, 2}, {0, 0, 0}), "");
}

}  // namespace
}  // namespace oarlock::control

#include "engines/gpu_assignment.hpp"
#include "support.hpp"

namespace oarlock::test {
namespace {

TEST(Placement, RanksTheLeadFirstAndThenHostByHost) {
  EXPECT_TRUE(rc::check([] {
    const JobSpec spec = spec_of({{"role", "evaluator=1"},
                                  {"ps", std::to_string(pick(0, 2))},
                                  {"workers", std::to_string(pick(1, 9))},
                                  {"role", "chief=1"}});
    std::vector<Allocation> allocations(pick(1, 4));
    for (int role = static_cast<int>(spec.roles.size()) - 1; role >= 0; --role) {
      for (int index = 0; index < spec.roles[role].count; ++index) {
        allocations[pick(0, static_cast<int>(allocations.size()) - 1)].slots.push_back({role});
      }
    }
    const Placement placement = place(spec, allocations);
    RC_ASSERT(std::ssize(placement.tasks) == task_count(spec));
    RC_ASSERT(placement.tasks[0].name == "chief-0");
    RC_ASSERT(placement.tasks.back().name == "evaluator-0");
    int host = 0;
    int local_rank = 0;
    for (const Task& task : std::span(placement.tasks).first(placement.world_size)) {
      if (task.host != host) {
        ++host;
        local_rank = 0;
      }
      RC_ASSERT(task.duty == Duty::ranked && task.rank == task.id && task.host == host);
      RC_ASSERT(task.local_rank == local_rank &&
                placement.hosts[host].tasks[local_rank] == task.id);
      ++local_rank;
    }
    RC_ASSERT(placement.ranked_hosts == host + 1);
    for (const Task& task : std::span(placement.tasks).subspan(placement.world_size)) {
      RC_ASSERT(task.duty != Duty::ranked && task.rank == -1);
    }
  }));
}

std::string gpus_given(const char* workers, const char* gpus, const engines::FreeGpus& free) {
  const JobSpec spec = spec_of({{"workers", workers}, {"gpus", gpus}});
  const auto slots = engines::assign_gpus(spec, engines::all_slots(spec), free);
  if (!slots) return "no room";
  std::string text;
  for (const auto& slot : *slots) text += "[" + join(slot.gpus, "") + "]";
  return text;
}

TEST(GpuAssignment, SharesFractionsAndNeverSplitsOne) {
  const engines::FreeGpus idle{{"a", 1}, {"b", 1}};
  EXPECT_EQ(gpus_given("2", "0", idle), "[][]");
  EXPECT_EQ(gpus_given("2", "1", idle), "[a][b]");
  EXPECT_EQ(gpus_given("1", "2", idle), "[ab]");
  EXPECT_EQ(gpus_given("6", "0.2", idle), "[a][a][a][a][a][b]");
  EXPECT_EQ(gpus_given("3", "0.6", idle), "no room");
  EXPECT_EQ(gpus_given("1", "1", {{"a", 0.5}, {"b", 1}}), "[b]");
  EXPECT_THAT(
      refusal([] { engines::assign_idle_gpus(spec_of({{"gpus", "2"}}), {{}}, {"a"}, "here"); }),
      HasSubstr("need 2 GPUs"));
}

}  // namespace
}  // namespace oarlock::test

#include "support.hpp"

namespace oarlock::test {
namespace {

TEST(Values, SizesArePowersOf1024) {
  const std::map<std::string, uint64_t> sizes{
      {"1b", 1}, {"2K", 2048}, {"300M", 300 << 20}, {"1.5GiB", 3 << 29}, {"1 gb", 1 << 30}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(parse_bytes(text), bytes) << text;
  for (const char* text : {"", "512", "M", "-1G", "0G", "1X", "1Gx", "infG", "1e30T"}) {
    EXPECT_THAT(refusal([&] { parse_bytes(text); }), HasSubstr("not a size")) << text;
  }
}

TEST(Values, DurationsAreSecondsUnlessTheySayOtherwise) {
  const std::map<std::string, double> lengths{{"0", 0},    {"30", 30},   {"500ms", 0.5},
                                              {"5m", 300}, {"2H", 7200}, {"1d", 86400}};
  for (const auto& [text, seconds] : lengths) {
    EXPECT_DOUBLE_EQ(parse_duration(text).count(), seconds) << text;
  }
  for (const char* text : {"", "s", "-1", "nan", "5 weeks", "1e10"}) {
    EXPECT_THAT(refusal([&] { parse_duration(text); }), HasSubstr("not a length")) << text;
  }
}

TEST(Values, CountsAreWholeAndInRange) {
  EXPECT_EQ(parse_count("9", 1, 9), 9);
  for (const char* text : {"", "0", "10", "2GB", "1.0", " 1", "99999999999"}) {
    EXPECT_THAT(refusal([&] { parse_count(text, 1, 9); }), HasSubstr("from 1 to 9")) << text;
  }
}

TEST(Values, AreShownAsPeopleReadThem) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(3 << 19), "1.5 MiB");
  EXPECT_EQ(format_duration(Seconds(0.171)), "0.17 s");
  EXPECT_EQ(format_duration(Seconds(59.7)), "1 min 0 s");
  EXPECT_EQ(format_duration(Seconds(3720)), "1 h 2 min");
  const auto known = split("workers,grace", ',');
  EXPECT_EQ(suggestion("wrokers", known), " (did you mean workers?)");
  EXPECT_EQ(suggestion("tensorboard", known), "");
}

TEST(Options, DescribeRoles) {
  const JobSpec spec = spec_of({{"workers", "1"},
                                {"workers", "3"},
                                {"cpus", "0.5"},
                                {"role", "ps=2,cpus=2,memory=1G"},
                                {"role", "evaluator=1"},
                                {"role", "chief=1"},
                                {"lead", "master"}});
  std::vector<std::string> roles;
  roles.reserve(spec.roles.size());
  for (const auto& role : spec.roles) {
    roles.push_back(
        fmt::format("{} {} {} {}", role.count, role.name, name_of(role.duty), role.resources.cpus));
  }
  EXPECT_THAT(roles, ElementsAre("1 master ranked 0.5", "3 worker ranked 0.5", "2 ps service 2",
                                 "1 evaluator evaluator 0.5"));
  EXPECT_EQ(spec.gpu_visibility, GpuVisibility::task);
}

TEST(Options, CountProcessesFromTheMachine) {
  EXPECT_EQ(task_count(spec_of({})), 1);
  EXPECT_EQ(task_count(spec_of({{"nproc_per_node", "auto"}}, {8, 0})), 8);
  EXPECT_EQ(task_count(spec_of({{"nproc_per_node", "auto"}}, {8, 2})), 2);
  EXPECT_EQ(task_count(spec_of({{"nproc-per-node", "cpu"}}, {8, 2})), 8);
}

TEST(Options, AVariableWithNoValueIsASecret) {
  const JobSpec spec = spec_of({{"env", "TOKEN=early"}, {"env", "TOKEN"}, {"env", "A=b=c"}});
  EXPECT_THAT(spec.environment, ElementsAre(testing::Pair("A", "b=c")));
  EXPECT_THAT(spec.secret_variables, ElementsAre("TOKEN"));
}

TEST(Options, AMetricsNameMayHoldColons) {
  const Best best = spec_of({{"keep-best", "val:acc:max:3"}}).run.retention.best.value();
  EXPECT_EQ(std::tie(best.metric, best.order, best.count), std::tuple("val:acc", Order::max, 3));
}

TEST(Options, BadInputIsRefusedByName) {
  const std::vector<std::pair<std::vector<Setting>, const char*>> cases{
      {{{"bogus", "1"}}, "unknown option --bogus"},
      {{{"workers", "0"}}, "--workers: '0'"},
      {{{"nproc-per-node", "gpu"}}, "needs a GPU"},
      {{{"name", "../up"}}, "not a valid name"},
      {{{"role", "chief=1"}, {"role", "master=1"}}, "at most one chief"},
      {{{"role", "worker=0"}}, "zero tasks"},
      {{{"role", "worker="}}, "not a whole number"},
      {{{"role", "worker=1,disks=2"}}, "'disks=2' is not one of"},
      {{{"gpus", "1.5"}}, "whole number"},
      {{{"ps", "1"}, {"until", "lead"}}, "needs a lead"},
      {{{"until", "dawn"}}, "all, lead"},
      {{{"resume", "true"}}, "needs the job's name"},
      {{{"keep", "0"}}, "--keep: '0'"},
      {{{"keep-best", "loss"}}, "METRIC:min"},
      {{{"env", "=1"}}, "no name"},
      {{{"start-port", "65535"}}, "no room"},
      {{{"numa-binding", "node"}}, "--numa-binding: Oarlock cannot honour"}};
  for (const auto& one : cases) {
    EXPECT_THAT(refusal([&] { spec_of(one.first); }), HasSubstr(one.second));
  }
}

}  // namespace
}  // namespace oarlock::test

#include <gtest/gtest.h>

#include <cstdlib>

#include "world.hpp"

namespace oarlock::simulation {
namespace {

constexpr uint64_t usual_seeds = 2000;

std::optional<uint64_t> setting(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::optional<uint64_t>(std::stoull(text)) : std::nullopt;
}

/// The broken invariant, if there is one.
std::optional<std::string> verdict(World& world) {
  try {
    world.run();
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

TEST(Simulation, KeepsItsInvariants) {
  Tally tally;
  if (const auto seed = setting("OARLOCK_SIMULATION_SEED")) {
    World world(*seed, tally);
    const auto broken = verdict(world);
    ASSERT_FALSE(broken) << world.history() << *broken;
    return;
  }
  const uint64_t seeds = std::max(usual_seeds, setting("OARLOCK_SIMULATION_SEEDS").value_or(0));
  std::set<std::string> seen;
  for (uint64_t seed = 1; seed <= seeds; ++seed) {
    World world(seed, tally);
    if (const auto broken = verdict(world); broken && seen.insert(*broken).second) {
      ADD_FAILURE() << *broken << "; replay with OARLOCK_SIMULATION_SEED=" << seed;
    }
  }
  for (auto fault = Fault{}; !name_of(fault).empty(); fault = Fault(static_cast<int>(fault) + 1)) {
    EXPECT_GE(tally[std::string(name_of(fault))], 10) << name_of(fault);
  }
  for (const char* outcome :
       {"succeeded", "failed", "cancelled", "preempted", "restarted", "pruned"}) {
    EXPECT_GE(tally[outcome], 100) << outcome;
  }
}

TEST(Simulation, ASeedReplays) {
  const auto history_of = [](uint64_t seed) {
    Tally tally;
    World world(seed, tally);
    world.run();
    return world.history();
  };
  for (uint64_t seed = 1; seed <= 10; ++seed) EXPECT_EQ(history_of(seed), history_of(seed));
  EXPECT_NE(history_of(1), history_of(2));
}

}  // namespace
}  // namespace oarlock::simulation

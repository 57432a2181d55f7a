#include "control/machine/stack_report.hpp"

#include <algorithm>

namespace oarlock::control {
namespace {

struct Finding {
  std::optional<int> task;
  std::string verdict;
};

Finding find_suspect(const State& state, const std::map<int, Stack>& stacks) {
  const auto& tasks = state.placement.tasks;
  for (const Activity activity : {Activity::in_debugger, Activity::stopped, Activity::blocked}) {
    for (const auto& [id, stack] : stacks) {
      if (stack.activity != activity) continue;
      return {id, fmt::format("{} {}", tasks[id].name, describe(activity, 1))};
    }
  }
  std::vector<int> outside;
  std::vector<std::string> leavers;
  std::map<std::string, std::vector<int>> by_place;
  int inside = 0;
  for (int rank = 0; rank < state.placement.world_size; ++rank) {
    const TaskStatus& status = state.attempt.tasks[rank];
    const auto stack = stacks.find(rank);
    if (status.finished) leavers.push_back(tasks[rank].name);
    if (status.finished || status.serving) continue;
    // One that has failed is only ever examined as the victim of a collective.
    if (status.symptom ||
        (stack != stacks.end() && stack->second.activity == Activity::in_collective)) {
      ++inside;
    } else {
      outside.push_back(rank);
    }
    if (stack != stacks.end()) by_place[stack->second.main_thread].push_back(rank);
  }
  if (outside.size() == 1) {
    return {outside[0], fmt::format("{} is the only rank {}", tasks[outside[0]].name,
                                    inside > 0 ? "that is not in a collective" : "still running")};
  }
  if (outside.empty() && inside > 0 && !leavers.empty()) {
    return {std::nullopt, fmt::format("the ranks are in a collective that {} left without joining",
                                      list_briefly(leavers))};
  }
  if (by_place.size() == 2) {
    const auto [few, many] =
        std::minmax(by_place.begin()->second, by_place.rbegin()->second,
                    [](const auto& a, const auto& b) { return a.size() < b.size(); });
    if (few.size() == 1 && many.size() > 1 &&
        stacks.at(few[0]).activity != Activity::in_collective) {
      return {few[0], tasks[few[0]].name + " is not where all the other ranks are"};
    }
  }
  return {std::nullopt, "Oarlock cannot tell which task, if any, holds the others up"};
}

}  // namespace

StackReport make_stack_report(const State& state, const std::map<int, Stack>& stacks, Time now) {
  const auto [suspect, verdict] = find_suspect(state, stacks);
  StackReport report{.time = now, .attempt = state.attempt.record.number, .verdict = verdict};
  if (suspect) report.suspect = state.placement.tasks[*suspect].name;
  std::map<Stack, std::vector<std::string>> alike;
  for (const auto& [id, stack] : stacks) alike[stack].push_back(state.placement.tasks[id].name);
  for (auto& [stack, names] : alike) report.groups.push_back({std::move(names), stack});
  std::ranges::stable_sort(report.groups, {}, [&](const StackGroup& group) {
    return std::pair(std::ranges::count(group.tasks, report.suspect.value_or("")) == 0,
                     group.tasks.size());
  });
  return report;
}

bool is_paused(const StackReport& report) {
  return std::ranges::any_of(report.groups, [](const StackGroup& group) {
    return group.stack.activity == Activity::in_debugger ||
           group.stack.activity == Activity::blocked;
  });
}

std::string summarise(const StackReport& report) {
  constexpr size_t most_groups = 3;
  std::string text = report.verdict + ".\n";
  for (size_t index = 0; index < std::min(most_groups, report.groups.size()); ++index) {
    StackGroup group = report.groups[index];
    if (index > 0) group.stack.other_threads.clear();
    text += describe(group);
  }
  return text;
}

}  // namespace oarlock::control

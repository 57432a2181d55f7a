#include "scenario.hpp"

#include <array>

namespace oarlock::simulation {
namespace {

RunSpec draw_run(Dice& dice, int number) {
  RunSpec run{.number = number, .folder = fmt::format("run-{}", number)};
  if (number > 0) {
    run.call_folder = "call";
    run.delivery = dice.one_in(4) ? Delivery::each : Delivery::rounds;
    run.retry_exceptions = dice.one_in(4);
    if (dice.one_in(3)) run.max_retries = dice.below(3);
  } else if (dice.one_in(2)) {
    run.max_restarts = dice.below(4);
  }
  if (dice.one_in(5)) run.until = Until::lead;
  run.resume = dice.one_in(4);
  if (dice.one_in(2)) run.retention.last = 1 + dice.below(2);
  if (dice.one_in(4)) run.retention.best = Best{"loss"};
  if (dice.one_in(3)) run.persist_every = Seconds(dice.one_in(2) ? 1 : 1000);
  return run;
}

std::vector<Step> draw_steps(Dice& dice, bool only_lead_trains) {
  constexpr std::array forms{SaveForm::state, SaveForm::lone_folder, SaveForm::shards,
                             SaveForm::folder, SaveForm::pieces};
  std::vector<Step> steps(1 + dice.below(4));
  if (dice.one_in(6)) return steps;
  for (auto& step : steps) {
    if (!dice.one_in(4)) step.save = forms.at(dice.below(only_lead_trains ? 2 : forms.size()));
    step.waits = dice.one_in(5);
    step.loads = dice.one_in(5);
  }
  return steps;
}

}  // namespace

Scenario draw_scenario(Dice& dice) {
  Scenario scenario;
  JobSpec& spec = scenario.spec;
  spec.name = "simulated";
  spec.grace = Seconds(std::array{0, 1, 5, 30}.at(dice.below(4)));
  if (dice.one_in(3)) spec.roles.push_back({"chief"});
  spec.roles.push_back({"worker", 1 + dice.below(4)});
  if (dice.one_in(3)) spec.roles.push_back({"ps", 1 + dice.below(2), Duty::service});
  if (dice.one_in(3)) spec.roles.push_back({"evaluator", 1, Duty::evaluator});

  scenario.hosts.resize(1 + dice.below(4));
  for (int role = 0; std::cmp_less(role, spec.roles.size()); ++role) {
    for (int index = 0; index < spec.roles[role].count; ++index) {
      scenario.world_size += spec.roles[role].duty == Duty::ranked ? 1 : 0;
      scenario.hosts[dice.below(scenario.hosts.size())].push_back({role});
    }
  }
  std::erase_if(scenario.hosts, [](const auto& slots) { return slots.empty(); });

  spec.owned = dice.one_in(3);
  const int last_run = spec.owned ? 1 + dice.below(2) : 0;
  for (int number = spec.owned ? 1 : 0; number <= last_run; ++number) {
    scenario.runs.push_back(draw_run(dice, number));
  }
  if (!spec.owned) spec.run = scenario.runs[0];

  scenario.workers_serve = dice.one_in(6);
  scenario.loads_at_start = !dice.one_in(4);
  scenario.calls_should_stop = dice.one_in(2);
  scenario.survives_failed_saves = dice.one_in(2);
  scenario.steps = draw_steps(dice, scenario.workers_serve);
  // With all faults at once, few jobs would live long enough to meet the late ones.
  for (auto fault = Fault{}; !name_of(fault).empty(); fault = Fault(static_cast<int>(fault) + 1)) {
    if (dice.one_in(3)) scenario.faults.insert(fault);
  }
  if (scenario.faults.contains(Fault::hang)) spec.hang_timeout = Seconds(dice.one_in(2) ? 45 : 900);
  return scenario;
}

}  // namespace oarlock::simulation

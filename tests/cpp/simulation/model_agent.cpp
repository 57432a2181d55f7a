#include <algorithm>
#include <csignal>

#include "world.hpp"

namespace oarlock::simulation {
namespace {

// Longer than the controller waits among victims.
constexpr Seconds longest_silence{8};
constexpr Seconds longest_load{60};

}  // namespace

void ModelAgent::receive(const ToAgent& message) {
  if (!alive_) return;
  world_.in_order(downlink_, longest_link_delay, [this, message] {
    std::visit(
        [this]<class Order>(const Order& order) {
          if constexpr (requires { order.attempt; }) {
            if (alive_ && (std::is_same_v<Order, Prepare> || order.attempt == attempt_)) {
              this->obey(order);
            }
          }
        },
        message);
  });
}

void ModelAgent::send(control::Event event) {
  world_.in_order(uplink_, longest_link_delay, [this, event = std::move(event)] {
    if (alive_) world_.deliver(event);
  });
}

void ModelAgent::tell(AgentNews news) { send(control::Heard{number_, std::move(news)}); }

void ModelAgent::later(Seconds delay, std::function<void()> work) {
  world_.after(delay, [this, attempt = attempt_, work = std::move(work)] {
    if (alive_ && attempt == attempt_) work();
  });
}

void ModelAgent::die() {
  alive_ = false;
  world_.referee.note_vacated(number_);
  world_.after(world_.dice.delay(longest_silence),
               [this] { world_.deliver(control::HostLost{number_, "it fell silent"}); });
  const auto trains = [](const auto& entry) { return entry.second.life == Life::running; };
  if (std::ranges::any_of(processes_, trains)) world_.break_connections(false);
}

void ModelAgent::obey(const Prepare& plan) {
  if (world_.strikes(Fault::failed_setup, 12)) {
    world_.referee.note_culprit(FailureKind::setup, host_name(number_));
    world_.referee.note_vacated(number_);
    tell(SetupFailed{plan.attempt, "the port is taken"});
    return tell(Cleared{plan.attempt});
  }
  attempt_ = plan.attempt;
  plan_ = plan;
  calls_function_ = calls_function(plan.run);
  clearing_ = training_over_ = false;
  stop_at_ = 0;
  for (const auto& task : plan.tasks) processes_[task.id] = {task};
  tell(Prepared{attempt_, std::vector(plan.tasks.size(), 1000), processes_.contains(0) ? 999 : 0});
}

void ModelAgent::obey(const Start& /*start*/) {
  for (auto& entry : processes_) {
    later(world_.dice.delay(Seconds(0.5)), [this, &process = entry.second] {
      if (process.life != Life::unborn) return;
      process.life = Life::running;
      tell(TaskStarted{attempt_, process.task.id, 1});
      write_program(process);
      go_on(process);
    });
  }
}

void ModelAgent::obey(const Stop& stop) {
  clearing_ = stop.spared.empty();
  for (auto& [id, process] : processes_) {
    if (std::ranges::count(stop.spared, id) > 0) continue;
    if (process.life == Life::unborn) process.life = Life::reaped;
    if (process.life >= Life::dead) continue;
    require(!process.asked_at || world_.now() - *process.asked_at < longest_load ||
                world_.referee.has_hung(),
            "a load was never answered");
    if (stop.force) {
      process.signalled = true;
      end(process, {.exit = {.signal = SIGKILL}}, Seconds(0.1));
    } else if (!std::exchange(process.signalled, true)) {
      terminate(process);
    }
  }
  try_clear();
}

void ModelAgent::terminate(Process& process) {
  if (!world_.strikes(Fault::ignored_term, 2)) {
    return end(process, {.exit = {.signal = SIGTERM}}, Seconds(0.1));
  }
  later(world_.scenario.spec.grace + longest_link_delay, [&process] {
    require(process.life >= Life::dead, "KILL did not follow TERM within the grace");
  });
}

void ModelAgent::end(Process& process, TaskExited exited, Seconds longest_delay) {
  if (process.life >= Life::dead) return;
  process.life = Life::dead;
  exited.attempt = attempt_;
  exited.task = process.task.id;
  exited.stopped = process.signalled;
  later(world_.dice.delay(longest_delay), [this, &process, exited] {
    process.life = Life::reaped;
    tell(exited);
    try_clear();
  });
}

void ModelAgent::try_clear() {
  const auto is_reaped = [](const auto& entry) { return entry.second.life == Life::reaped; };
  if (!clearing_ || !std::ranges::all_of(processes_, is_reaped)) return;
  for (const auto& [task, save] : std::exchange(kept_, {})) write_part(task, save);
  if (writes_ > 0) return;
  Cleared cleared{std::exchange(attempt_, -1)};
  for (const auto& [task, save] : held_) cleared.held.push_back(save);
  processes_.clear();
  task_of_request_.clear();
  world_.referee.note_vacated(number_);
  tell(cleared);
}

void ModelAgent::obey(const TrainingOver& /*over*/) {
  training_over_ = true;
  for (auto& [id, process] : processes_) {
    if (process.task.duty == Duty::evaluator && process.calls.empty()) go_on(process);
  }
}

void ModelAgent::obey(const CountCalls& count) {
  stop_at_.reset();
  CallsCounted counted{attempt_, count.request};
  for (const auto& [id, process] : processes_)
    counted.calls = std::max(counted.calls, process.stop_calls);
  tell(counted);
}

void ModelAgent::obey(const StopAt& stop) {
  stop_at_ = stop.call;
  if (stop.call > 0) obey(TrainingOver{});
  for (auto& [id, process] : processes_) {
    if (std::exchange(process.awaits_decision, false) && process.life == Life::running) {
      heed_should_stop(process);
    }
  }
}

void ModelAgent::obey(const TakeStacks& take) {
  for (const auto& [id, process] : processes_) {
    // A frozen task, or one that is on its way out, does not answer.
    if (process.life != Life::running || world_.dice.one_in(8)) continue;
    tell(StackTaken{attempt_, id, take.request, {Activity::waiting}});
  }
}

void ModelAgent::obey(const CheckpointGiven& given) {
  const auto asked = task_of_request_.extract(given.request);
  if (asked.empty()) return;
  Process& process = processes_.at(asked.mapped());
  process.asked_at.reset();
  if (process.life != Life::running) return;
  given.failure ? meet_failed_save(process) : go_on(process);
}

void ModelAgent::obey(const PersistSave& order) {
  if (std::erase(kept_, std::pair(order.task, order.save)) > 0) write_part(order.task, order.save);
}

void ModelAgent::obey(const SaveReleased& released) {
  std::erase(kept_, std::pair(released.task, released.save));
  processes_.at(released.task).save_failed |= released.failure.has_value();
}

void ModelAgent::write_part(int task, const SaveId& save) {
  ++writes_;
  world_.in_order(writer_, Seconds(2), [this, task, save] {
    if (!alive_) return;
    PartWritten written{attempt_, task, save};
    if (world_.strikes(Fault::failed_write, 5)) {
      written.failure = "the disk is full";
    } else {
      written.part = world_.store_at(checkpoints_folder(plan_.run))
                         .add_part(save, task, world_.scenario.world_size);
    }
    tell(written);
    --writes_;
    try_clear();
  });
}

}  // namespace oarlock::simulation

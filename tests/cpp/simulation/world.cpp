#include "world.hpp"

namespace oarlock::simulation {
namespace {

using namespace control;

constexpr Seconds longest_disk_delay{2};
constexpr size_t most_events = 20'000;

CheckpointRef stored(const std::string& folder, const CheckpointInfo& info) {
  return {fmt::format("{}/{}", folder, info.number), info};
}

std::string summarise(const Event& event) {
  const auto* heard = std::get_if<Heard>(&event);
  if (heard == nullptr) return fmt::format("event {}", event.index());
  return std::visit(
      [&](const auto& news) {
        auto text = fmt::format("agent {}, attempt {}: {}", heard->agent, news.attempt,
                                std::string_view(news.message_name));
        if constexpr (requires { news.task; }) text += fmt::format(" of task {}", news.task);
        return text;
      },
      heard->news);
}

}  // namespace

World::World(uint64_t seed, Tally& tally)
    : dice(seed),
      scenario(draw_scenario(dice)),
      referee(scenario),
      tally_(tally),
      state_{.job = {.spec = scenario.spec}} {
  for (const auto& run : scenario.runs) {
    if (!run.resume) continue;
    const auto folder = checkpoints_folder(run);
    disk_[folder] = {stored(folder, {.number = 7, .save = {.attempt = -1}})};
    referee.note_earlier_checkpoint(run, disk_[folder][0].path);
  }
}

void World::run() {
  handle(Begin{});
  for (int count = 0; count < 12; ++count) inject_later();
  while (true) {
    require(history_.size() < most_events, "the job goes on for ever");
    const auto deadline = next_deadline(state_);
    if (deadline && (agenda_.empty() || *deadline <= agenda_.begin()->first)) {
      now_ = std::max(now_, *deadline);
      handle(Tick{});
    } else if (!agenda_.empty()) {
      const auto entry = agenda_.extract(agenda_.begin());
      now_ = entry.key();
      entry.mapped()();
    } else {
      return require(referee.job_has_ended(), "the job waits for something that will never come");
    }
  }
}

std::string World::history() const {
  std::string text;
  for (const auto& [time, event] : history_) {
    text += fmt::format("{:9.4f} {}\n", time.time_since_epoch().count(), summarise(event));
  }
  return text;
}

void World::after(Seconds delay, std::function<void()> work) {
  agenda_.emplace(now_ + delay, std::move(work));
}

void World::in_order(Time& lane, Seconds longest_delay, std::function<void()> work) {
  lane = std::max(lane, now_ + dice.delay(longest_delay));
  agenda_.emplace(lane, std::move(work));
}

bool World::strikes(Fault fault, int odds) {
  if (referee.job_has_ended() || !scenario.faults.contains(fault) || !dice.one_in(odds)) {
    return false;
  }
  ++tally_[std::string(name_of(fault))];
  return true;
}

void World::deliver(const Event& event) {
  handle(event);
  // A second batch of reports, or a second request of the user's, is not a repeat.
  if (holds_alternative<Reported>(event) || holds_alternative<Cancel>(event) ||
      holds_alternative<StartRun>(event)) {
    return;
  }
  if (strikes(Fault::duplicate_event, 8)) handle(event);
  if (strikes(Fault::spurious_tick, 8)) handle(Tick{});
  const Event& old = history_[dice.below(history_.size())].second;
  if (referee.is_stale(old) && strikes(Fault::late_event, 1)) {
    require(step(state_, old, now_).empty(), "a stale event had an effect");
  }
}

void World::handle(const Event& event) {
  history_.emplace_back(now_, event);
  referee.see(event);
  for (const auto& action : step(state_, event, now_)) {
    referee.judge(action);
    std::visit(
        [this](const auto& what) {
          if constexpr (requires { this->act(what); }) this->act(what);
        },
        action);
  }
}

void World::inject_later() {
  after(Seconds(dice.below(8000) / 1e3), [this] {
    if (strikes(Fault::cancel, 8)) {
      const bool by_owner = scenario.spec.owned && dice.one_in(2);
      deliver(Cancel{130, !by_owner, by_owner});
    }
    if (strikes(Fault::preemption, 8)) deliver(Cancel{.exit_code = 143, .preempts = true});
    if (strikes(Fault::move, 5)) handle(Move{"a node is draining", dice.one_in(2)});
    if (dice.one_in(8)) handle(StacksWanted{});
    if (agents_.empty()) return;
    ModelAgent& agent = agents_[dice.below(agents_.size())];
    if (agent.is_alive() && strikes(Fault::lost_host, 4)) agent.die();
  });
}

void World::break_connections(bool only_servers) {
  for (auto& agent : agents_) agent.lose_peer(only_servers);
}

void World::act(const Reserve& /*action*/) {
  after(dice.delay(Seconds(1)), [this] { reserve(); });
}

void World::reserve() {
  if (strikes(Fault::refused_reservation, agents_.empty() ? 8 : 2)) {
    return deliver(ReserveRefused{"no room"});
  }
  Reserved reserved;
  for (size_t host = 0; host < scenario.hosts.size(); ++host) {
    if (!agent_of_host_.contains(host) || referee.knows_of_loss(agent_of_host_[host])) {
      agent_of_host_[host] = static_cast<int>(agents_.size());
      agents_.emplace_back(*this, agent_of_host_[host]);
    }
    const int agent = agent_of_host_[host];
    reserved.allocations.push_back({agent, {host_name(agent), "address"}, scenario.hosts[host]});
  }
  deliver(reserved);
}

void World::act(const Send& action) { agents_.at(action.agent).receive(action.message); }

void World::act(const SendToAll& action) {
  for (auto& agent : agents_) agent.receive(action.message);
}

void World::act(const FindCheckpoint& action) {
  in_order(disk_lane_, longest_disk_delay, [this, folder = checkpoints_folder(action.run)] {
    CheckpointFound found{.checkpoints = disk_[folder]};
    if (!found.checkpoints.empty()) {
      found.chosen = found.checkpoints.back();
      found.next_number = found.chosen->info.number + 1;
    }
    deliver(found);
  });
}

void World::act(const Commit& action) {
  in_order(disk_lane_, longest_disk_delay, [this, action] {
    if (strikes(Fault::failed_commit, 3)) {
      return deliver(CommitEnded{.save = action.info.save, .failure = "the disk is full"});
    }
    auto& listed = disk_[action.folder];
    require(listed.empty() || listed.back().info.number < action.info.number,
            "checkpoint numbers do not rise");
    listed.push_back(stored(action.folder, action.info));
    deliver(CommitEnded{action.info.save, listed.back().path});
  });
}

void World::act(const Prune& action) {
  ++tally_["pruned"];
  in_order(disk_lane_, longest_disk_delay, [this, action] {
    const auto removed =
        std::erase_if(disk_[action.path.substr(0, action.path.rfind('/'))],
                      [&](const CheckpointRef& one) { return one.path == action.path; });
    require(removed == 1, "a checkpoint that does not exist was pruned");
  });
}

void World::act(const ShowReserved& /*action*/) { start_next_run(); }

void World::act(const EndRun& action) {
  ++tally_[std::string(name_of(action.outcome.state))];
  tally_["restarted"] += action.outcome.restarts;
  start_next_run();
}

void World::start_next_run() {
  if (!scenario.spec.owned) return;
  in_order(disk_lane_, Seconds(1), [this] {
    if (runs_started_ == scenario.runs.size()) return deliver(Cancel{0, true, true});
    deliver(StartRun{scenario.runs[runs_started_++]});
  });
}

}  // namespace oarlock::simulation

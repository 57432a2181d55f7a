#include "world.hpp"

namespace oarlock::simulation {
namespace {

using namespace control;

constexpr Seconds longest_disk_delay{2};
constexpr size_t most_events = 20'000;

std::string summarise(const Event& event) {
  const auto* heard = std::get_if<Heard>(&event);
  if (heard == nullptr) return fmt::format("event {}", event.index());
  return std::visit(
      [&](const auto& news) {
        auto text = fmt::format("agent {}, attempt {}: {}", heard->agent, news.attempt,
                                std::string_view(news.message_name));
        if constexpr (requires { news.task; }) text += fmt::format(" of task {}", news.task);
        if constexpr (requires { news.save; }) {
          text += fmt::format(", {} {}", name_of(news.save.form), news.save.sequence);
        }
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
      state_{.job = {.spec = scenario.spec}, .controller = "now"} {
  for (const auto& run : scenario.runs) {
    if (!run.resume) continue;
    auto& [store, catalog] = place_at(checkpoints_folder(run));
    const SaveId save{.controller = "before"};
    const auto earlier = catalog.commit({.number = 7, .save = save, .world_size = 1},
                                        {{0, store.add_part(save, 0, 1)}});
    referee.note_earlier_checkpoint(run, earlier.path);
  }
}

World::Place::Place(World& world, const std::string& folder)
    : store(folder,
            [&world](const std::string& name) {
              if (world.store_is_full_ && name.starts_with("checkpoint_") && world.dice.one_in(2)) {
                throw std::system_error(ENOSPC, std::generic_category());
              }
              if (world.store_errors_left_ > 0 && world.strikes(Fault::store_error, 4)) {
                --world.store_errors_left_;
                throw std::runtime_error("the store is away");
              }
            }),
      catalog(store, {.count = 3, .first_pause = {}}) {}

World::Place& World::place_at(const std::string& folder) {
  return places_.try_emplace(folder, *this, folder).first->second;
}

void World::use_catalog(const std::string& folder, std::function<void(checkpoint::Catalog&)> work) {
  in_order(disk_lane_, longest_disk_delay, [this, folder, work = std::move(work)] {
    store_errors_left_ = 3;
    work(place_at(folder).catalog);
  });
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
  use_catalog(checkpoints_folder(action.run), [this, action](checkpoint::Catalog& catalog) {
    CheckpointFound found;
    catalog.choose(action.run, nullptr, found.choice);
    require(found.choice.complaints.empty(), "a checkpoint was taken for damaged");
    deliver(found);
  });
}

void World::act(const Commit& action) {
  use_catalog(action.folder, [this, action](checkpoint::Catalog& catalog) {
    CommitEnded ended{action.info.save};
    store_is_full_ = strikes(Fault::failed_commit, 3);
    try {
      ended.committed = catalog.commit(action.info, action.parts, action.rank_states);
    } catch (const std::system_error& error) {
      ended.failure = error.what();
    }
    store_is_full_ = false;
    deliver(ended);
  });
}

void World::act(const Discard& action) {
  use_catalog(action.folder,
              [action](checkpoint::Catalog& catalog) { catalog.discard(action.save); });
}

void World::act(const Prune& action) {
  ++tally_["pruned"];
  use_catalog(action.folder, [this, action](checkpoint::Catalog& catalog) {
    const int errors = std::exchange(store_errors_left_, 0);
    require(checkpoint::is_committed(store_at(action.folder), action.number),
            "a checkpoint that does not exist was pruned");
    store_errors_left_ = errors;
    catalog.prune(action.number);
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

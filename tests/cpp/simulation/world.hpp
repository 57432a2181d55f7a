#pragma once

#include <deque>
#include <functional>

#include "checkpoint/catalog.hpp"
#include "fake_store.hpp"
#include "model_agent.hpp"
#include "referee.hpp"

namespace oarlock::simulation {

constexpr Seconds longest_link_delay{0.3};

/// How often each fault fired, and each outcome came about.
using Tally = std::map<std::string, int>;

/// Everything around the machine: the clock, the links, the engine, the store under the real
/// catalog, and the user. One seed decides all of it.
class World {
 public:
  World(uint64_t seed, Tally& tally);

  /// Throws std::logic_error at the first broken invariant.
  void run();
  /// A line for each event, to compare replays by and to read when a seed fails.
  std::string history() const;

  Time now() const { return now_; }
  void after(Seconds delay, std::function<void()> work);
  /// After all that was put on the same lane before it.
  void in_order(Time& lane, Seconds longest_delay, std::function<void()> work);
  bool strikes(Fault fault, int odds);
  void deliver(const control::Event& event);
  /// Tasks that talk to the one that has just gone may notice before the controller does.
  void break_connections(bool only_servers);

  FakeStore& store_at(const std::string& folder) { return place_at(folder).store; }

  Dice dice;
  const Scenario scenario;
  Referee referee;

 private:
  struct Place {
    Place(World& world, const std::string& folder);
    FakeStore store;
    checkpoint::Catalog catalog;
  };

  Place& place_at(const std::string& folder);
  /// Runs on the catalog's lane, while the store may fail.
  void use_catalog(const std::string& folder, std::function<void(checkpoint::Catalog&)> work);
  void handle(const control::Event& event);
  void inject_later();
  void reserve();
  void start_next_run();

  void act(const control::Reserve& action);
  void act(const control::Send& action);
  void act(const control::SendToAll& action);
  void act(const control::FindCheckpoint& action);
  void act(const control::Commit& action);
  void act(const control::Discard& action);
  void act(const control::Prune& action);
  void act(const control::ShowReserved& action);
  void act(const control::EndRun& action);

  Tally& tally_;
  control::State state_;
  Time now_;
  std::multimap<Time, std::function<void()>> agenda_;
  /// By number. Lost ones stay, since work on the agenda refers to them.
  std::deque<ModelAgent> agents_;
  std::map<size_t, int> agent_of_host_;
  Time disk_lane_;
  /// By folder.
  std::map<std::string, Place> places_;
  /// Fewer than the catalog's retries, so that it must always get through them.
  int store_errors_left_ = 0;
  bool store_is_full_ = false;
  size_t runs_started_ = 0;
  std::vector<std::pair<Time, control::Event>> history_;
};

}  // namespace oarlock::simulation

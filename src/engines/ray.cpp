#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "engines/gpu_assignment.hpp"
#include "engines/ray_bundles.hpp"
#include "engines/reception.hpp"
#include "os/installation.hpp"
#include "os/network.hpp"
#include "os/process.hpp"
#include "os/unix_socket.hpp"

namespace oarlock::engines {
namespace {

constexpr Seconds time_to_join{120};
constexpr Seconds time_for_smaller_group{3};
constexpr int most_placements_in_a_row = 3;

os::Fd listen_for_nodes(int port) {
  auto listener = os::try_listen_tcp(port);
  if (!listener) throw std::runtime_error(fmt::format("port {} is in use", port));
  return std::move(*listener);
}

/// Ray is reached through a Python process of the controller's, which is an ordinary Ray driver.
/// The placement group belongs to that driver, and the driver dies with the controller, so
/// everything is released however the job ends.
class RayEngine : public Engine {
 public:
  explicit RayEngine(const EngineContext& context)
      : context_(context),
        spec_(context.job.spec),
        turn_(context.loop),
        timeout_(context.loop),
        join_timeout_(context.loop) {}
  RayEngine(const RayEngine&) = delete;
  RayEngine& operator=(const RayEngine&) = delete;
  ~RayEngine() override { end_shim(); }

  void reserve(std::optional<int> workers) override {
    wanted_ = true;
    placements_ = 0;
    workers_ = workers.value_or(worker_count(spec_));
    may_shrink_ = may_shrink(spec_.cluster) && !workers;
    shrinking_ = false;
    turn_.after({}, [this] { place(); });
  }

  std::string on_agent_lost(int agent, const std::string& reason) override {
    const bool was_of_this_round =
        std::erase_if(nodes_, [&](const auto& entry) { return entry.second.agent == agent; }) > 0;
    if (wanted_ && was_of_this_round) {
      turn_.after({},
                  [this, reason] { place_again("a node was lost as the job began: " + reason); });
    }
    return reason;
  }

 private:
  struct Node {
    std::vector<Slot> slots;
    std::optional<int> agent;
    Arrival arrival;
  };

  // All or nothing: the nodes that are left give their room back before the gang asks again.
  void place() {
    const int round = ++round_;
    ++placements_;
    nodes_.clear();
    turn_.cancel();
    join_timeout_.cancel();
    context_.listener.retire_agents(lifetime_.guard([this, round] {
      if (round != round_ || !wanted_) return;
      wire::PlaceGroup request{
          round, spec_.cluster.address, {}, spec_.cluster.placement == Spread::spread};
      JobSpec gang = spec_;
      for (auto& role : gang.roles) role.count = role.name == "worker" ? workers_ : role.count;
      slots_ = all_slots(gang);
      for (const auto& slot : slots_) {
        request.bundles.push_back(bundle_for(spec_.roles[slot.role].resources));
      }
      try {
        if (!reception_) {
          reception_.emplace(
              context_, listen_for_nodes(spec_.cluster.endpoint_port), secret_,
              [this](const Arrival& arrival, auto& link) { return admit(arrival, link); });
        }
        if (!shim_) start_shim();
      } catch (const std::runtime_error& error) {
        return give_up(error.what());
      }
      shim_->tell(request);
    }));
  }

  void place_again(const std::string& reason) {
    if (placements_ >= most_placements_in_a_row) return give_up(reason);
    context_.listener.on_notice(reason + "; placing the gang again");
    place();
  }

  void start_shim() {
    auto [ours, theirs] = os::make_socket_pair();
    const os::Fd log = os::open_log(log_path());
    shim_pid_ = os::spawn({.arguments = {os::installation().python, "-P", "-m", "oarlock._ray",
                                         std::to_string(theirs.get())},
                           .environment = os::assignments(os::current_environment()),
                           .output = log.get(),
                           .errors = log.get(),
                           .passed = theirs.get()});
    shim_socket_ = os::Fd::duplicate(ours.get());
    shim_.emplace(context_.loop, std::move(ours));
    shim_->listen(
        [this](const wire::FromRay& message, const auto&) {
          std::visit(
              [this](const auto& news) {
                if (news.round == round_) hear(news);
              },
              message);
        },
        [this](const auto&) {
          end_shim();
          if (wanted_) {
            give_up(fmt::format("the connection to Ray ended; see {}", log_path().string()));
          }
        });
  }

  // It removes its group when the socket closes, and then exits, which closes its own end.
  void end_shim() {
    if (!shim_) return;
    shim_.reset();
    shutdown(shim_socket_.get(), SHUT_WR);
    constexpr int patience_ms = 5000;
    pollfd ended{shim_socket_.get(), POLLRDHUP, 0};
    os::retry([&] { return poll(&ended, 1, patience_ms); });
    kill(shim_pid_, SIGKILL);
    os::wait_for(shim_pid_);
  }

  void hear(const wire::GroupPending& pending) {
    cluster_ = pending;
    if (++pendings_ == 2) context_.listener.on_notice("waiting: " + explain_wait(spec_, cluster_));
    if (timeout_.pending()) return;
    if (!spec_.reserve_timeout && !may_shrink_) return;
    timeout_.after(shrinking_ ? time_for_smaller_group
                              : spec_.reserve_timeout.value_or(default_shrink_patience),
                   [this] { shrink_or_give_up(); });
  }

  void shrink_or_give_up() {
    shrinking_ = true;
    const int fewer = std::min(workers_ - 1, workers_that_fit(spec_, cluster_));
    if (may_shrink_ && fewer >= spec_.cluster.min_workers) {
      workers_ = fewer;
      placements_ = 0;
      place();
    } else if (spec_.reserve_timeout) {
      give_up(fmt::format("no room was found within {}: {}",
                          format_duration(*spec_.reserve_timeout), explain_wait(spec_, cluster_)));
    }
  }

  void hear(const wire::NodeDraining& node) {
    const std::string reason = fmt::format("Ray is draining node {}", node.address);
    wanted_ ? place_again(reason) : context_.listener.on_move(reason, true);
  }

  void hear(const wire::GroupPlaced& placed) {
    timeout_.cancel();
    pendings_ = 0;
    wire::StartHosts start;
    try {
      for (const auto& node : placed.nodes) {
        // Never used twice, so a node of an earlier round cannot pass for one of this.
        const int ticket = tickets_++;
        for (const auto& bundle : node.bundles) {
          nodes_[ticket].slots.push_back({slots_.at(bundle.index).role, bundle.gpus});
        }
        start.orders.push_back(
            {os::address_toward(node.address), reception_->port(), secret_, ticket});
      }
    } catch (const std::system_error& error) {
      return give_up(error.what());
    }
    shim_->tell(start);
    join_timeout_.after(time_to_join, [this] {
      give_up(
          fmt::format("a node did not reach this machine's port {} in time", reception_->port()));
    });
  }

  void hear(const wire::RayFailed& failed) {
    if (wanted_) return failed.lasting ? give_up(failed.reason) : place_again(failed.reason);
    if (failed.is_rays_word) context_.listener.on_notice(failed.reason);
  }

  std::optional<Dismiss> admit(const Arrival& arrival, std::unique_ptr<AgentLink>& link) {
    const auto node = nodes_.find(arrival.node_rank.value_or(-1));
    if (node == nodes_.end() || node->second.agent) {
      return Dismiss{"the gang has been placed elsewhere", false};
    }
    node->second.agent = node->first;
    node->second.arrival = arrival;
    context_.listener.on_agent(node->first, arrival.host, std::move(link));
    if (std::ranges::all_of(nodes_,
                            [](const auto& entry) { return entry.second.agent.has_value(); })) {
      turn_.after({}, [this] { finish(); });
    }
    return std::nullopt;
  }

  void finish() {
    std::vector<Allocation> allocations;
    for (auto& [ticket, node] : nodes_) {
      // Rank 0 goes to this machine if it can, where the files that it writes are the user's own.
      allocations.insert(
          node.arrival.is_controllers_machine ? allocations.begin() : allocations.end(),
          {ticket, node.arrival.host, node.slots});
    }
    reception_->make_reachable(allocations);
    stop_waiting();
    if (workers_ < worker_count(spec_)) {
      context_.listener.on_notice(fmt::format("going on with {} of {}, for want of room", workers_,
                                              counted(worker_count(spec_), "worker")));
    }
    context_.listener.on_reserved(std::move(allocations));
  }

  void stop_waiting() {
    wanted_ = false;
    turn_.cancel();
    timeout_.cancel();
    join_timeout_.cancel();
  }

  void give_up(const std::string& reason) {
    stop_waiting();
    ++round_;
    context_.listener.on_refused(reason);
  }

  fs::path log_path() const { return context_.folder.path() / "ray.log"; }

  EngineContext context_;
  const JobSpec& spec_;
  std::vector<Slot> slots_;
  std::string secret_ = os::random_hex(64);
  std::optional<Reception> reception_;
  std::optional<link::Channel<wire::FromRay, wire::ToRay>> shim_;
  os::Fd shim_socket_;
  pid_t shim_pid_ = 0;
  std::map<int, Node> nodes_;
  bool wanted_ = false;
  int round_ = 0;
  int placements_ = 0;
  int pendings_ = 0;
  int tickets_ = 0;
  wire::GroupPending cluster_;
  /// How many are asked for, and whether the wait for all of them is over.
  int workers_ = 0;
  bool may_shrink_ = false;
  bool shrinking_ = false;
  link::Timer turn_;
  link::Timer timeout_;
  link::Timer join_timeout_;
  link::Lifetime lifetime_;
};

}  // namespace

std::unique_ptr<Engine> make_ray_engine(const EngineContext& context) {
  return std::make_unique<RayEngine>(context);
}

}  // namespace oarlock::engines

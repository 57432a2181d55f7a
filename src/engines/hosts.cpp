#include "engines/child_agent.hpp"
#include "engines/gpu_assignment.hpp"
#include "engines/reception.hpp"
#include "link/secret.hpp"
#include "os/machine.hpp"
#include "os/network.hpp"

namespace oarlock::engines {
namespace {

// Taken before the job is made, since having it is what makes this host node 0.
os::Fd claimed_endpoint;

/// Node 0 is this machine, and the others are started by something else.
class HostsEngine : public Engine {
 public:
  explicit HostsEngine(const EngineContext& context)
      : context_(context),
        spec_(context.job.spec),
        nodes_(spec_.cluster.nodes),
        reception_(context, std::move(claimed_endpoint), link::shared_secret(spec_.cluster),
                   [this](const Arrival& arrival, auto& link) { return admit(arrival, link); }),
        turn_(context.loop),
        notice_(context.loop),
        shrink_(context.loop),
        timeout_(context.loop) {}

  void reserve(std::optional<int> workers) override {
    workers_needed_ = workers;
    wanted_ = true;
    turn_.after({}, [this] { check(); });
    notice_.after(Seconds(1), [this] {
      context_.listener.on_notice(fmt::format("waiting for {} to join at {}:{}", missing(),
                                              spec_.cluster.endpoint_host, reception_.port()));
    });
    if (may_shrink(spec_.cluster) && !spec_.reserve_timeout) {
      shrink_.after(default_shrink_patience, [this] { settle_for_fewer(); });
    }
    const Seconds patience = spec_.reserve_timeout.value_or(default_host_patience);
    timeout_.after(patience, [this, patience] {
      if (may_shrink(spec_.cluster)) settle_for_fewer();
      if (!wanted_) return;
      give_up(fmt::format("{} did not join at {}:{} within {}", missing(),
                          spec_.cluster.endpoint_host, reception_.port(),
                          format_duration(patience)));
    });
  }

  std::string on_agent_lost(int agent, const std::string& reason) override {
    const int node = node_of_agent_.extract(agent).mapped();
    nodes_[node].reset();
    if (wanted_) turn_.after({}, [this] { check(); });
    return node == 0 ? own_.value().collect() : fmt::format("{} (node {})", reason, node);
  }

 private:
  struct Node {
    int agent = 0;
    Arrival arrival;
  };

  std::optional<Dismiss> admit(const Arrival& arrival, std::unique_ptr<AgentLink>& link) {
    const auto leaf = [](const std::string& target) { return fs::path(target).filename(); };
    if (arrival.run_id != spec_.rendezvous.run_id ||
        (!arrival.program.empty() && leaf(arrival.program) != leaf(spec_.run.program.target))) {
      return Dismiss{
          fmt::format("the job at this address, {}, has another program or --rdzv-id", spec_.name)};
    }
    if (arrival.nodes != spec_.cluster.nodes) {
      return Dismiss{
          fmt::format("the job has --nnodes {}, not {}", spec_.cluster.nodes, arrival.nodes)};
    }
    const auto free = std::find(nodes_.begin() + 1, nodes_.end(), std::nullopt);
    const int node = arrival.node_rank.value_or(free - nodes_.begin());
    if (arrival.node_rank && (node < 1 || node >= spec_.cluster.nodes)) {
      return Dismiss{fmt::format("--node-rank {} is out of range", node)};
    }
    // The holder may be this very host, on a link that has not yet been given up.
    if (node == spec_.cluster.nodes) return Dismiss{"the job has all of its hosts", false};
    if (nodes_[node]) {
      return Dismiss{fmt::format("another host has joined as node {}", node), false};
    }
    take(node, arrival);
    context_.listener.on_agent(nodes_[node]->agent, arrival.host, std::move(link));
    turn_.after({}, [this, node] {
      if (wanted_) return check();
      if (node_of_agent_.size() > hosts_expected_ && workers_present() > workers_placed_) {
        context_.listener.on_move(fmt::format("node {} has joined", node), false);
      }
    });
    return std::nullopt;
  }

  void take(int node, Arrival arrival) {
    nodes_[node] = {agents_taken_++, std::move(arrival)};
    node_of_agent_[nodes_[node]->agent] = node;
  }

  void settle_for_fewer() {
    hosts_expected_ = 1;
    check();
  }

  void check() {
    if (!wanted_) return;
    std::vector<Allocation> allocations;
    try {
      if (!nodes_[0]) start_own_agent();
      if (node_of_agent_.size() < std::max<size_t>(hosts_expected_, spec_.cluster.min_nodes))
        return;
      allocations = allocate();
    } catch (const std::exception& error) {
      return give_up(error.what());
    }
    const int workers = workers_present();
    if (workers < workers_needed_) return;
    if (allocations.size() < nodes_.size()) {
      if (workers < std::max(spec_.cluster.min_workers, std::min(1, worker_count(spec_)))) return;
      context_.listener.on_notice(
          fmt::format("going on without {}, with {}", missing(), counted(workers, "worker")));
    }
    hosts_expected_ = allocations.size();
    workers_placed_ = workers;
    stop_waiting();
    context_.listener.on_reserved(std::move(allocations));
  }

  void start_own_agent() {
    Host host = own_.emplace(context_, agents_taken_).host();
    if (const std::string& chosen = spec_.cluster.local_address; !chosen.empty()) {
      host.address = chosen;
      host.interface = os::interface_of(chosen);
    }
    take(0, {.host = host, .gpus = os::gpus()});
  }

  // Workers that are counted by node stay there; all other tasks are dealt out in turn, the lead
  // first, to the nodes that are present. None gets more workers than the fullest would with all.
  std::vector<std::vector<Slot>> deal_slots() const {
    std::vector<std::vector<Slot>> slots(nodes_.size());
    size_t next = 0;
    for (size_t role = 0; role < spec_.roles.size(); ++role) {
      const Slot slot{.role = static_cast<int>(role)};
      const bool is_worker = spec_.roles[role].name == "worker";
      const bool by_node = spec_.cluster.workers_per_node > 0 && is_worker;
      size_t count = spec_.roles[role].count;
      if (is_worker) {
        const size_t fullest = (count + nodes_.size() - 1) / nodes_.size();
        count = std::min(count, fullest * node_of_agent_.size());
      }
      for (size_t dealt = 0; !by_node && dealt < count; next = (next + 1) % nodes_.size()) {
        if (!nodes_[next]) continue;
        slots[next].push_back(slot);
        ++dealt;
      }
      for (size_t node = 0; by_node && node < nodes_.size(); ++node) {
        if (!nodes_[node]) continue;
        const int own = std::clamp(nodes_[node]->arrival.workers, 0, max_tasks_per_host);
        slots[node].insert(slots[node].end(), own > 0 ? own : spec_.cluster.workers_per_node, slot);
      }
    }
    if (workers_needed_) leave_out_workers(slots, *workers_needed_);
    return slots;
  }

  void leave_out_workers(std::vector<std::vector<Slot>>& slots, int kept) const {
    for (auto& of_node : slots) {
      std::erase_if(of_node, [&](const Slot& slot) {
        return spec_.roles[slot.role].name == "worker" && kept-- <= 0;
      });
    }
  }

  int workers_present() const {
    int workers = 0;
    for (const auto& slots : deal_slots()) {
      for (const auto& slot : slots) workers += spec_.roles[slot.role].name == "worker" ? 1 : 0;
    }
    return workers;
  }

  std::vector<Allocation> allocate() const {
    const auto slots = deal_slots();
    std::vector<Allocation> allocations;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const auto& node = nodes_[index];
      if (!node) continue;
      allocations.push_back({node->agent, node->arrival.host,
                             assign_idle_gpus(spec_, slots[index], node->arrival.gpus,
                                              fmt::format("node {}", index))});
    }
    reception_.make_reachable(allocations);
    return allocations;
  }

  std::string missing() const {
    std::vector<std::string> absent;
    for (size_t node = 1; node < nodes_.size(); ++node) {
      if (!nodes_[node]) absent.push_back(std::to_string(node));
    }
    return fmt::format("node{} {}", absent.size() == 1 ? "" : "s", list_briefly(absent));
  }

  void stop_waiting() {
    wanted_ = false;
    notice_.cancel();
    shrink_.cancel();
    timeout_.cancel();
  }

  void give_up(const std::string& reason) {
    stop_waiting();
    context_.listener.on_refused(reason);
  }

  EngineContext context_;
  const JobSpec& spec_;
  std::vector<std::optional<Node>> nodes_;
  std::map<int, int> node_of_agent_;
  /// With as many as this there is nothing to wait for: all at first, then those last placed.
  size_t hosts_expected_ = nodes_.size();
  int workers_placed_ = 0;
  std::optional<int> workers_needed_;
  int agents_taken_ = 0;
  bool wanted_ = false;
  std::optional<ChildAgent> own_;
  Reception reception_;
  link::Timer turn_;
  link::Timer notice_;
  link::Timer shrink_;
  link::Timer timeout_;
};

}  // namespace

bool claim_endpoint(int port) {
  if (!claimed_endpoint) claimed_endpoint = os::try_listen_tcp(port).value_or(os::Fd());
  return static_cast<bool>(claimed_endpoint);
}

std::unique_ptr<Engine> make_hosts_engine(const EngineContext& context) {
  return std::make_unique<HostsEngine>(context);
}

}  // namespace oarlock::engines

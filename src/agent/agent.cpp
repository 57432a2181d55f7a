#include "agent/agent.hpp"

#include <csignal>

#include "agent/host_attempt.hpp"
#include "os/process_tree.hpp"

namespace oarlock::agent {
namespace {

// Long enough for multiprocessing's tracker to remove its shared memory.
constexpr std::chrono::seconds orphan_grace{1};

class Agent {
 public:
  Agent(link::Loop& loop, os::Fd socket) : loop_(loop), uplink_(loop, std::move(socket)) {
    loop.on_signal(SIGCHLD, [this] { reap(); });
    // A scheduler signals every process of a job, and the controller decides what follows.
    for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGUSR1}) loop.on_signal(signal, [] {});
    uplink_.listen(
        [this](ToAgent message, const auto&) {
          std::visit([this](auto& order) { obey(order); }, message);
        },
        [this](const auto&) { loop_.stop(); });
  }

 private:
  void obey(Configure& configuration) { launcher_.emplace(loop_, std::move(configuration)); }

  void obey(Prepare& plan) {
    const int number = plan.attempt;
    try {
      attempt_.emplace(loop_, uplink_, launcher_.value(), buffers_, std::move(plan),
                       [this] { try_clear(); });
    } catch (const std::runtime_error& error) {
      uplink_.tell(SetupFailed{number, error.what()});
      uplink_.tell(Cleared{number});
    }
  }

  void obey(OutputShown& shown) {
    if (uplink_.confirm(shown.bytes) && attempt_) attempt_->on_window_open();
  }

  template <class Order>
  void obey(Order& order) {
    // A task that has already ended did so by itself, and was not stopped.
    if (std::is_same_v<Order, Stop>) reap();
    if (attempt_ && attempt_->number() == order.attempt) attempt_->obey(order);
    if (std::is_same_v<Order, Stop>) try_clear();
  }

  void reap() {
    while (const auto end = os::reap_any()) {
      if (launcher_) launcher_->on_reaped(end->pid);
      if (attempt_) attempt_->on_reaped(*end);
    }
    try_clear();
  }

  void try_clear() {
    const auto cleared = attempt_ ? attempt_->try_clear() : std::nullopt;
    if (!cleared) return;
    attempt_.reset();
    uplink_.tell(*cleared);
  }

  link::Loop& loop_;
  Uplink uplink_;
  std::optional<Launcher> launcher_;
  SaveBuffers buffers_;
  std::optional<HostAttempt> attempt_;
};

}  // namespace

void run_agent(os::Fd socket) {
  os::become_supervisor();
  std::exception_ptr failure;
  try {
    link::Loop loop;
    const Agent agent(loop, std::move(socket));
    loop.run();
  } catch (...) {
    failure = std::current_exception();
  }
  os::end_descendants({}, orphan_grace);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace oarlock::agent

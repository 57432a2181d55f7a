#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "agent/entry.hpp"
#include "agent/outpost.hpp"
#include "link/connection.hpp"
#include "os/process.hpp"
#include "os/process_tree.hpp"
#include "os/unix_socket.hpp"

namespace oarlock::agent {
namespace {

constexpr Seconds pause_between_tries{0.2};

class Keeper {
 public:
  Keeper(link::Loop& loop, wire::JoinOrder order, std::optional<Seconds> patience)
      : loop_(loop), order_(std::move(order)), patience_(patience), retry_(loop), give_up_(loop) {
    for (const int signal : os::stop_signals()) {
      loop.on_signal(signal, [this, signal] { on_signal(signal); });
    }
    start_agent();
    start_waiting();
  }

  int exit_code() const { return exit_code_; }

  void leave(int exit_code, const std::string& reason) {
    say(reason);
    exit_code_ = exit_code;
    loop_.stop();
  }

  void end_agent() {
    agent_.reset();
    // An agent that has joined ends its tasks itself, on seeing the socket close, in less time than
    // this.
    os::end_descendants({getsid(0)}, 2 * os::orphan_grace);
  }

 private:
  void start_agent() {
    auto [ours, theirs] = os::make_socket_pair();
    os::spawn({.arguments = {os::own_program(), "remote-agent", std::to_string(theirs.get())},
               .environment = os::assignments(os::current_environment()),
               .errors = STDERR_FILENO,
               .passed = theirs.get()});
    parting_ = {.reason = "this host's agent died"};
    agent_.emplace(loop_, std::move(ours));
    agent_->listen([this](const wire::FromJoiningAgent& message, const auto&) { hear(message); },
                   [this](const auto&) { on_agent_gone(); });
    agent_->tell(order_);
  }

  void start_waiting() {
    if (!patience_) return;
    give_up_.after(*patience_, [this] {
      leave(1, fmt::format("could not join the job within {}: {}", format_duration(*patience_),
                           last_reason_));
    });
  }

  void hear(const wire::FromJoiningAgent& message) {
    if (const auto* parted = std::get_if<wire::Parted>(&message)) {
      parting_ = *parted;
      return;
    }
    joined_ = ever_joined_ = true;
    give_up_.cancel();
    say(fmt::format("joined job {} at {}:{}, where its output appears",
                    std::get<wire::Joined>(message).job, order_.endpoint_host,
                    order_.endpoint_port));
  }

  void on_agent_gone() {
    end_agent();
    if (parting_.how == wire::Parting::finished) return leave(parting_.exit_code, parting_.reason);
    if (parting_.how == wire::Parting::refused) return leave(2, parting_.reason);
    if (signal_ != 0) return leave(128 + signal_, parting_.reason);
    if (!order_.rejoins) return leave(1, parting_.reason);
    if (parting_.how == wire::Parting::absent && ever_joined_) {
      return leave(1, "the job's controller is gone, so the job has ended");
    }
    if (std::exchange(joined_, false)) start_waiting();
    if (std::exchange(last_reason_, parting_.reason) != parting_.reason) {
      say(fmt::format("{}; trying again", parting_.reason));
    }
    retry_.after(pause_between_tries, [this] { start_agent(); });
  }

  // The first stops the whole job in good order, since the other ranks cannot go on without these.
  // A scheduler may follow its warning with TERM, while the tasks are still saving.
  void on_signal(int signal) {
    if (signal_ != 0 && joined_ && os::is_preemption(signal)) return;
    if (std::exchange(signal_, signal) != 0 || !joined_) return leave(128 + signal, "left the job");
    agent_->tell(StopAsked{signal});
  }

  static void say(const std::string& text) { fmt::print(stderr, "oarlock: {}\n", text); }

  link::Loop& loop_;
  wire::JoinOrder order_;
  std::optional<Seconds> patience_;
  link::Timer retry_;
  link::Timer give_up_;
  std::optional<link::Channel<wire::FromJoiningAgent, wire::ToJoiningAgent>> agent_;
  wire::Parted parting_;
  std::string last_reason_ = "it did not answer";
  bool joined_ = false;
  bool ever_joined_ = false;
  int signal_ = 0;
  int exit_code_ = 1;
};

}  // namespace

int keep_host(wire::JoinOrder order, std::optional<Seconds> patience, os::Fd tether) {
  os::become_supervisor();
  const fs::path scratch =
      fs::absolute(fs::temp_directory_path()) / ("oarlock-" + os::random_hex(12));
  if (mkdir(scratch.c_str(), S_IRWXU) != 0) os::throw_errno("cannot make " + scratch.string());
  order.scratch = scratch;
  link::Loop loop;
  Keeper keeper(loop, std::move(order), patience);
  std::optional<link::Watch> tie;
  if (tether) {
    tie.emplace(loop, std::move(tether)).when_readable([&] {
      keeper.leave(1, "Ray ended this host's actor");
    });
  }
  loop.run();
  keeper.end_agent();
  if (tidy_scratch(scratch)) {
    fmt::print(
        stderr,
        "oarlock: files that this host's tasks wrote could not be sent back, and are in {}\n",
        scratch.string());
  }
  return keeper.exit_code();
}

}  // namespace oarlock::agent

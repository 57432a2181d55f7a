#include "agent/agent.hpp"

#include <csignal>

namespace oarlock::agent {

Agent::Agent(link::Loop& loop, Uplink& uplink, WarmPool& pool, const Outpost* outpost,
             link::Handler on_configured)
    : loop_(loop),
      uplink_(uplink),
      pool_(pool),
      outpost_(outpost),
      on_configured_(std::move(on_configured)),
      depot_(outpost != nullptr ? outpost->make_depot() : make_local_depot()),
      errands_(loop) {
  loop.on_signal(SIGCHLD, [this] { reap(); });
  // A scheduler signals every process of a job, and the controller decides what follows.
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGUSR1}) loop.on_signal(signal, [] {});
  uplink_.listen(
      [this](ToAgent message, const auto&) {
        std::visit([this](auto& order) { this->obey(order); }, message);
      },
      [this](const std::string& reason) {
        part({.reason = "the link to the controller was lost: " + reason});
      });
}

void Agent::part(wire::Parted parting) {
  if (!std::exchange(parted_, true)) parting_ = std::move(parting);
  loop_.stop();
}

void Agent::obey(Configure& configuration) {
  if (outpost_ != nullptr) outpost_->adapt(configuration.spec);
  launcher_.emplace(pool_, std::move(configuration));
  on_configured_();
}

void Agent::obey(Prepare& plan) {
  const int number = plan.attempt;
  if (outpost_ != nullptr) outpost_->adapt(plan.run.program);
  try {
    attempt_.emplace(loop_, uplink_, launcher_.value(), buffers_, *depot_, std::move(plan),
                     [this] { try_clear(); });
  } catch (const std::runtime_error& error) {
    uplink_.tell(SetupFailed{number, error.what()});
    uplink_.tell(Cleared{number});
  }
}

void Agent::obey(OutputShown& shown) {
  if (uplink_.confirm(shown.bytes) && attempt_) attempt_->on_window_open();
}

void Agent::obey(Retire& retire) {
  if (outpost_ == nullptr) return part({});
  errands_.add(
      [this, label = retire.label](const std::stop_token& stop) {
        outpost_->return_outputs(label, stop);
      },
      [this, retire](const std::optional<std::string>& failure) {
        if (failure) {
          uplink_.tell(HostNotice{
              "outputs",
              fmt::format("could not send back its tasks' files ({}); they are in {} there",
                          *failure, outpost_->scratch().string())});
        }
        uplink_.when_flushed(
            [this, retire] { part({wire::Parting::finished, retire.summary, retire.exit_code}); });
      });
}

void Agent::obey(Dismiss& dismiss) {
  part({dismiss.lasting ? wire::Parting::refused : wire::Parting::interrupted, dismiss.reason});
}

template <class Order>
void Agent::obey(Order& order) {
  // A task that has already ended did so by itself, and was not stopped.
  if (std::is_same_v<Order, Stop>) reap();
  if (attempt_ && attempt_->number() == order.attempt) attempt_->obey(order);
  if (std::is_same_v<Order, Stop>) try_clear();
}

void Agent::reap() {
  while (const auto end = os::reap_any()) {
    pool_.on_reaped(end->pid);
    if (launcher_) launcher_->on_reaped(*end);
    if (attempt_) attempt_->on_reaped(*end);
  }
  try_clear();
}

void Agent::try_clear() {
  const auto cleared = attempt_ ? attempt_->try_clear() : std::nullopt;
  if (!cleared) return;
  attempt_.reset();
  uplink_.tell(*cleared);
}

}  // namespace oarlock::agent

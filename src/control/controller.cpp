#include "control/controller.hpp"

#include <csignal>

#include "os/environment.hpp"

namespace oarlock::control {
namespace {

bool is_ignored(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

Controller::Controller(link::Loop& loop, store::HeldJob job, JobRecord record, Observer& observer)
    : loop_(loop),
      job_(std::move(job)),
      observer_(observer),
      state_{.job = std::move(record)},
      logs_(job_.folder, state_.job.spec),
      timer_(loop),
      engine_(engines::make_engine(loop, state_.job.spec, *this)) {}

Outcome Controller::run() {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGQUIT, SIGHUP}) {
    // Under nohup the job is meant to outlive the terminal.
    if (signal != SIGHUP || !is_ignored(signal))
      loop_.on_signal(signal, [this, signal] { handle(Cancel{128 + signal}); });
  }
  handle(Begin{});
  loop_.run();
  return outcome_;
}

void Controller::on_agent(int agent, std::unique_ptr<engines::AgentLink> link) {
  Configure configuration{state_.job.spec};
  for (const auto& name : configuration.spec.secret_variables) {
    configuration.secrets[name] = os::variable(name).value_or("");
  }
  link->tell(configuration);
  link->listen(
      [this, agent](FromAgent message, const std::string& payload) {
        std::visit(Overloaded{[&](AgentNews& news) { handle(Heard{agent, std::move(news)}); },
                              [&](const Output& output) { on_output(agent, output, payload); }},
                   message);
      },
      [this, agent](const auto&) {
        agents_.erase(agent);
        handle(HostLost{agent, engine_->on_agent_lost(agent)});
      });
  agents_[agent].link = std::move(link);
}

void Controller::on_reserved(std::vector<Allocation> allocations) {
  handle(Reserved{std::move(allocations)});
}

void Controller::on_refused(const std::string& reason) { handle(ReserveRefused{reason}); }

void Controller::on_output(int agent, const Output& output, const std::string& bytes) {
  const auto shown = [this, agent, size = bytes.size()] { confirm(agent, size); };
  const auto& tasks = state_.placement.tasks;
  if (output.task < 0 || std::cmp_greater_equal(output.task, tasks.size())) return shown();
  const Task& task = tasks[output.task];
  keep([&] { logs_.append(task, output, bytes); });
  if (output.traceback || !logs_.is_shown(task, output.stream)) return shown();
  observer_.on_output(task, output.stream, bytes, shown);
}

void Controller::confirm(int agent, size_t size) {
  const auto found = agents_.find(agent);
  if (found == agents_.end()) return;
  Agent& entry = found->second;
  entry.shown += window_cost(size);
  if (entry.shown >= output_window / 4)
    entry.link->tell(OutputShown{std::exchange(entry.shown, 0)});
}

void Controller::handle(const Event& event) {
  for (const auto& action : step(state_, event, loop_.now())) {
    std::visit([this](const auto& what) { act(what); }, action);
  }
  const auto deadline = next_deadline(state_);
  if (std::exchange(deadline_, deadline) == deadline && timer_.pending()) return;
  timer_.cancel();
  if (deadline) timer_.after(*deadline - loop_.now(), [this] { handle(Tick{}); });
}

void Controller::act(const Reserve& /*reserve*/) { engine_->reserve(); }

void Controller::act(const Send& send) {
  if (const auto found = agents_.find(send.agent); found != agents_.end())
    found->second.link->tell(send.message);
}

void Controller::act(const SendToAll& send) {
  const auto bytes = link::packed(send.message);
  for (auto& [id, agent] : agents_) agent.link->send(bytes);
}

void Controller::act(const SaveJob& /*save*/) {
  keep([&] { job_.folder.write_record(state_.job); });
}

void Controller::act(const SaveAttempt& save) {
  keep([&] { job_.folder.write_attempt(save.record); });
}

void Controller::act(const Announce& announce) {
  keep([&] { job_.folder.append_event({loop_.now(), announce.kind, announce.message}); });
  if (announce.shown) observer_.on_notice(announce.message);
}

void Controller::act(const EndJob& end) {
  outcome_ = end.outcome;
  // The record says that the job has ended only when that is true of all its processes.
  agents_.clear();
  engine_.reset();
  act(SaveJob{});
  loop_.stop();
}

void Controller::keep(const std::function<void()>& write) {
  try {
    write();
  } catch (const std::system_error& error) {
    if (std::exchange(warned_of_disk_, true)) return;
    observer_.on_notice(
        fmt::format("the job goes on, but its logs and records in {} will be incomplete: {}",
                    job_.folder.path().string(), error.what()));
  }
}

}  // namespace oarlock::control

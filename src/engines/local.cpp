#include <unistd.h>

#include <csignal>

#include "engines/engine.hpp"
#include "engines/gpu_assignment.hpp"
#include "os/machine.hpp"
#include "os/process.hpp"
#include "os/process_tree.hpp"
#include "os/unix_socket.hpp"

namespace oarlock::engines {
namespace {

/// One agent, as a child of the controller. If the agent is killed, its tasks die with it and
/// their descendants fall to the controller, which is a subreaper.
class LocalEngine : public Engine {
 public:
  LocalEngine(link::Loop& loop, const JobSpec& spec, EngineListener& listener)
      : loop_(loop), spec_(spec), listener_(listener), turn_(loop) {}
  LocalEngine(const LocalEngine&) = delete;
  LocalEngine& operator=(const LocalEngine&) = delete;

  ~LocalEngine() override {
    if (agent_pid_ != 0) collect_agent();
  }

  void reserve() override {
    turn_.after({}, [this] {
      try {
        start_agent();
      } catch (const std::exception& error) {
        listener_.on_refused(error.what());
      }
    });
  }

  std::string on_agent_lost(int /*agent*/) override {
    const os::Reaped end = collect_agent();
    return end.signal != 0 ? "its agent was killed by " + signal_name(end.signal)
                           : fmt::format("its agent exited with code {}", end.code);
  }

 private:
  void start_agent() {
    auto slots = assign_all_gpus(spec_, os::gpus());
    auto [ours, theirs] = os::make_socket_pair();
    agent_pid_ = os::spawn({.arguments = {os::own_program(), "agent", std::to_string(theirs.get())},
                            .environment = os::assignments(os::current_environment()),
                            .input = STDIN_FILENO,
                            .errors = STDERR_FILENO,
                            .passed = theirs.get(),
                            .dies_with_parent = false});
    const Host host{.name = os::host_name(),
                    .address = "127.0.0.1",
                    .interface = "lo",
                    .cores = os::usable_cores(),
                    .has_accelerator = os::has_accelerator(),
                    .agent_pid = agent_pid_};
    const int agent = agents_started_++;
    listener_.on_agent(agent, std::make_unique<AgentLink>(loop_, std::move(ours)));
    listener_.on_reserved({{agent, host, std::move(slots)}});
  }

  os::Reaped collect_agent() {
    kill(agent_pid_, SIGCONT);
    const os::Reaped end = os::wait_for(std::exchange(agent_pid_, 0));
    // Children in our own session came from the user's shell, as with `> >(tee log)`.
    os::end_descendants({getsid(0)}, std::chrono::seconds(1));
    return end;
  }

  link::Loop& loop_;
  const JobSpec& spec_;
  EngineListener& listener_;
  link::Timer turn_;
  pid_t agent_pid_ = 0;
  int agents_started_ = 0;
};

}  // namespace

std::unique_ptr<Engine> make_engine(link::Loop& loop, const JobSpec& spec,
                                    EngineListener& listener) {
  return std::make_unique<LocalEngine>(loop, spec, listener);
}

}  // namespace oarlock::engines

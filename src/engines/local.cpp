#include <unistd.h>

#include <csignal>

#include "engines/engine.hpp"
#include "engines/local_queue.hpp"
#include "os/machine.hpp"
#include "os/process.hpp"
#include "os/process_tree.hpp"
#include "os/unix_socket.hpp"
#include "store/job_folder.hpp"

namespace oarlock::engines {
namespace {

/// One agent, as a child of the controller. If the agent is killed, its tasks die with it and
/// their descendants fall to the controller, which is a subreaper.
class LocalEngine : public Engine {
 public:
  LocalEngine(link::Loop& loop, const JobRecord& job, EngineListener& listener)
      : loop_(loop), job_(job), listener_(listener), turn_(loop) {}
  LocalEngine(const LocalEngine&) = delete;
  LocalEngine& operator=(const LocalEngine&) = delete;

  ~LocalEngine() override {
    if (agent_pid_ != 0) collect_agent();
  }

  void reserve() override {
    if (queue_ || !LocalQueue::is_needed(job_.spec)) return start_soon();
    queue_.emplace(loop_, job_, store::home() / "queue" / os::host_name(),
                   LocalQueue::Callbacks{
                       .granted =
                           [this](std::vector<Slot> slots) {
                             slots_ = std::move(slots);
                             start_soon();
                           },
                       .notice = [this](const std::string& text) { listener_.on_waiting(text); },
                       .refused = [this](std::string reason) { refuse_soon(std::move(reason)); }});
  }

  std::string on_agent_lost(int /*agent*/) override {
    const os::Reaped end = collect_agent();
    return end.signal != 0 ? "its agent was killed by " + signal_name(end.signal)
                           : fmt::format("its agent exited with code {}", end.code);
  }

 private:
  void start_soon() {
    turn_.after({}, [this] {
      try {
        start_agent();
      } catch (const std::system_error& error) {
        return refuse_soon(error.what());
      }
      listener_.on_reserved({allocation_});
    });
  }

  // On a turn of its own, since the listener may well destroy the engine.
  void refuse_soon(std::string reason) {
    turn_.after({}, [this, reason = std::move(reason)] { listener_.on_refused(reason); });
  }

  void start_agent() {
    if (slots_.empty()) slots_ = assign_all_gpus(job_.spec, {});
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
    allocation_ = {agent, host, slots_};
  }

  os::Reaped collect_agent() {
    kill(agent_pid_, SIGCONT);
    const os::Reaped end = os::wait_for(std::exchange(agent_pid_, 0));
    // Children in our own session came from the user's shell, as with `> >(tee log)`.
    os::end_descendants({getsid(0)}, std::chrono::seconds(1));
    return end;
  }

  link::Loop& loop_;
  const JobRecord& job_;
  EngineListener& listener_;
  link::Timer turn_;
  std::optional<LocalQueue> queue_;
  std::vector<Slot> slots_;
  Allocation allocation_;
  pid_t agent_pid_ = 0;
  int agents_started_ = 0;
};

}  // namespace

std::unique_ptr<Engine> make_engine(link::Loop& loop, const JobRecord& job,
                                    EngineListener& listener) {
  return std::make_unique<LocalEngine>(loop, job, listener);
}

}  // namespace oarlock::engines

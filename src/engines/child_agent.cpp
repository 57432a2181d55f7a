#include "engines/child_agent.hpp"

#include <unistd.h>

#include <csignal>

#include "os/machine.hpp"
#include "os/process.hpp"
#include "os/process_tree.hpp"
#include "os/unix_socket.hpp"

namespace oarlock::engines {
namespace {

pid_t spawn_agent(const os::Fd& link) {
  return os::spawn({.arguments = {os::own_program(), "agent", std::to_string(link.get())},
                    .environment = os::assignments(os::current_environment()),
                    .input = STDIN_FILENO,
                    .errors = STDERR_FILENO,
                    .passed = link.get(),
                    .dies_with_parent = false});
}

}  // namespace

ChildAgent::ChildAgent(const EngineContext& context, int id) : id_(id) {
  auto [ours, theirs] = os::make_socket_pair();
  if (KeptAgent::suits(context.job.spec)) kept_.emplace(context.job.spec, theirs);
  host_ = {.name = os::host_name(),
           .address = "127.0.0.1",
           .interface = "lo",
           .cores = os::usable_cores(),
           .has_accelerator = os::has_accelerator(),
           .agent_pid = kept_ ? kept_->pid() : spawn_agent(theirs)};
  context.listener.on_agent(id, host_, std::make_unique<AgentLink>(context.loop, std::move(ours)));
}

ChildAgent::~ChildAgent() {
  if (!collected_) collect();
}

std::string ChildAgent::collect() {
  collected_ = true;
  kill(host_.agent_pid, SIGCONT);
  if (kept_) {
    kept_->wait_until_done();
    return "its agent ended";
  }
  const os::Reaped end = os::wait_for(host_.agent_pid);
  // Children in our own session came from the user's shell, as with `> >(tee log)`, or are
  // TensorBoard.
  os::end_descendants({getsid(0)}, os::orphan_grace);
  return end.signal != 0 ? "its agent was killed by " + signal_name(end.signal)
                         : fmt::format("its agent exited with code {}", end.code);
}

}  // namespace oarlock::engines

#include "engines/child_agent.hpp"

#include <unistd.h>

#include <csignal>

#include "os/machine.hpp"
#include "os/process.hpp"
#include "os/process_tree.hpp"
#include "os/unix_socket.hpp"

namespace oarlock::engines {

ChildAgent::ChildAgent(const EngineContext& context, int id) : id_(id) {
  auto [ours, theirs] = os::make_socket_pair();
  host_ = {.name = os::host_name(),
           .address = "127.0.0.1",
           .interface = "lo",
           .cores = os::usable_cores(),
           .has_accelerator = os::has_accelerator(),
           .agent_pid =
               os::spawn({.arguments = {os::own_program(), "agent", std::to_string(theirs.get())},
                          .environment = os::assignments(os::current_environment()),
                          .input = STDIN_FILENO,
                          .errors = STDERR_FILENO,
                          .passed = theirs.get(),
                          .dies_with_parent = false})};
  context.listener.on_agent(id, host_, std::make_unique<AgentLink>(context.loop, std::move(ours)));
}

ChildAgent::~ChildAgent() {
  if (!collected_) collect();
}

std::string ChildAgent::collect() {
  collected_ = true;
  kill(host_.agent_pid, SIGCONT);
  const os::Reaped end = os::wait_for(host_.agent_pid);
  // Children in our own session came from the user's shell, as with `> >(tee log)`, or are
  // TensorBoard.
  os::end_descendants({getsid(0)}, os::orphan_grace);
  return end.signal != 0 ? "its agent was killed by " + signal_name(end.signal)
                         : fmt::format("its agent exited with code {}", end.code);
}

}  // namespace oarlock::engines

#include "warm/forking.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "os/process.hpp"
#include "wire/task_messages.hpp"

namespace oarlock::warm {
namespace {

/// Returns its index in each new process, and -1 in this one.
///
/// Their parent is an intermediate process, whose exit hands them to the agent. That shares this
/// one's memory, since copying and freeing its page tables would cost as much as another task.
[[gnu::noinline]] int fork_orphans(std::span<int> pids) {
  // NOLINTBEGIN(*.vfork, *.Vfork, bugprone-unsafe-functions)
  const pid_t intermediate = vfork();
  if (intermediate == 0) {
    for (size_t index = 0; index < pids.size(); ++index) {
      const pid_t pid = fork();
      if (pid == 0) return static_cast<int>(index);
      pids[index] = pid;
    }
    _exit(0);
  }
  // NOLINTEND(*.vfork, *.Vfork, bugprone-unsafe-functions)
  if (intermediate < 0) os::throw_errno("cannot fork");
  os::wait_for(intermediate);
  return -1;
}

}  // namespace

os::Fd fork_tasks(wire::BlockingConnection& agent) {
  std::vector<os::Fd> sockets;
  while (os::Fd socket = agent.take_descriptor()) sockets.push_back(std::move(socket));
  wire::Forked forked{std::vector<int>(sockets.size())};
  if (const int index = fork_orphans(forked.pids); index >= 0) return std::move(sockets[index]);
  // The agent takes a short list to mean that this interpreter is of no use.
  std::erase_if(forked.pids, [](int pid) { return pid <= 0; });
  agent.send(wire::encode<wire::FromInterpreter>(forked), {});
  return {};
}

std::vector<std::string> become_task(os::Fd socket, pid_t agent_pid) {
  setsid();
  wire::BlockingConnection agent(std::move(socket));
  const auto frame = agent.receive();
  // Set any earlier, the signal would come when the intermediate parent exits.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!frame || getppid() != agent_pid) _exit(0);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    dup2(agent.take_descriptor().get(), stream);
  }
  return std::get<wire::TaskSetup>(wire::decode<wire::ToTask>(frame->header)).environment;
}

}  // namespace oarlock::warm

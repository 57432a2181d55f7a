#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "agent/agent.hpp"
#include "agent/entry.hpp"
#include "os/process_tree.hpp"
#include "os/unix_socket.hpp"
#include "wire/blocking_connection.hpp"

// An agent that stays up after its job, so that its warm interpreters can serve the next. The
// agent itself stays because a task must be its agent's child, and so its interpreter's sibling.
namespace oarlock::agent {
namespace {

void set_standard_streams(const os::Fd& input, const os::Fd& errors) {
  dup2(input.get(), STDIN_FILENO);
  dup2(errors.get(), STDERR_FILENO);
}

void run_one_job(link::Loop& loop, WarmPool& pool, wire::BlockingConnection& controller) {
  os::Fd link = controller.take_descriptor();
  const os::Fd input = controller.take_descriptor();
  set_standard_streams(input, controller.take_descriptor());
  if (controller.send(wire::encode<wire::KeptAgentMessage>(wire::JobTaken{getpid()}), {})) {
    Uplink uplink(loop, std::move(link));
    const Agent agent(loop, uplink, pool, nullptr, [] {});
    loop.run();
  }
  os::end_descendants(pool.pids(), os::orphan_grace);
  // Whoever reads the job's output waits until every copy of it is closed.
  const os::Fd nothing = os::open_file("/dev/null", O_RDWR);
  set_standard_streams(nothing, nothing);
}

/// Returns the next controller's connection, or none once the time is up.
os::Fd await_next_job(link::Loop& loop, WarmPool& pool, os::Fd listener, Seconds time) {
  os::Fd connection;
  link::Watch watch(loop, std::move(listener));
  link::Timer timer(loop);
  timer.after(time, [&] { loop.stop(); });
  const link::Handler accept = [&] {
    connection = os::accept_own_user(watch.fd()).value_or(os::Fd());
    connection ? loop.stop() : watch.when_readable(accept);
  };
  watch.when_readable(accept);
  loop.on_signal(SIGCHLD, [&pool] {
    while (const auto end = os::reap_any()) pool.on_reaped(end->pid);
  });
  loop.run();
  return connection;
}

void serve_jobs(os::Fd socket, const std::string& name) {
  os::become_supervisor();
  link::Loop loop;
  WarmPool pool(loop);
  std::optional<std::string> conditions;
  while (socket) {
    std::optional<wire::BlockingConnection> controller(std::move(socket));
    const auto frame = controller->receive();
    if (!frame) return;
    const auto offer =
        std::get<wire::OfferJob>(wire::decode<wire::KeptAgentMessage>(frame->header));
    if (conditions.value_or(offer.conditions) != offer.conditions) return;
    conditions = offer.conditions;
    run_one_job(loop, pool, *controller);
    // The name is taken if another job of the same program has ended first.
    auto listener = os::try_listen(name);
    if (!listener || pool.pids().empty()) return;
    controller.reset();
    socket = await_next_job(loop, pool, std::move(*listener), offer.keep_warm);
  }
}

}  // namespace

void run_kept_agent(os::Fd socket, const std::string& name) {
  // A lock or a pipe that came from the first job's shell must not be held after that job.
  for (const int descriptor : os::open_descriptors()) {
    if (descriptor > STDERR_FILENO && descriptor != socket.get()) close(descriptor);
  }
  // No controller outlives this agent, so a parent of its own ends what it leaves if it is killed.
  os::adopt_orphans();
  const pid_t agent = fork();
  if (agent < 0) os::throw_errno("cannot start an agent");
  if (agent == 0) return serve_jobs(std::move(socket), name);
  socket.reset();
  os::wait_for(agent);
  os::end_descendants({}, os::orphan_grace);
}

}  // namespace oarlock::agent

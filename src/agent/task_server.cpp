#include "agent/task_server.hpp"

#include "os/unix_socket.hpp"

namespace oarlock::agent {
namespace {

os::Fd listen_on(const std::string& address) {
  auto listener = os::try_listen(address);
  if (!listener) throw std::runtime_error("the socket name " + address + " is taken");
  return std::move(*listener);
}

}  // namespace

TaskServer::TaskServer(link::Loop& loop, Uplink& uplink, int attempt, FindTask find_task)
    : loop_(loop),
      uplink_(uplink),
      attempt_(attempt),
      find_task_(std::move(find_task)),
      address_("oarlock-" + os::random_hex(32)),
      listener_(loop, listen_on(address_)) {
  await_callers();
}

void TaskServer::await_callers() {
  listener_.when_readable([this] {
    accept_waiting();
    await_callers();
  });
}

void TaskServer::accept_waiting() {
  while (auto socket = os::accept_own_user(listener_.fd())) {
    const auto caller = callers_.emplace(callers_.end(), loop_, std::move(*socket));
    caller->channel.listen([this, caller](wire::FromTask message,
                                          const auto&) { on_message(*caller, std::move(message)); },
                           [this, caller](const auto&) { callers_.erase(caller); });
  }
}

void TaskServer::drain(const TaskProcess& task) {
  accept_waiting();
  for (auto next = callers_.begin(); next != callers_.end();) {
    Caller& caller = *next++;
    if (caller.task == nullptr || caller.task == &task) caller.channel.drain();
  }
}

void TaskServer::on_message(Caller& caller, wire::FromTask message) {
  const auto* hello = std::get_if<wire::Hello>(&message);
  if (hello != nullptr && hello->attempt == attempt_) caller.task = find_task_(hello->task);
  if (caller.task == nullptr) return caller.channel.fail("it is not a task of this attempt");
  TaskProcess& task = *caller.task;
  std::visit(Overloaded{[](const wire::Hello&) {},
                        [&](wire::Raised& raised) {
                          task.on_raised(std::move(raised));
                          caller.channel.tell(wire::Done{});
                        },
                        [&](const wire::TracebackPrinted&) {
                          task.on_traceback_printed();
                          caller.channel.tell(wire::Done{});
                        },
                        [&](const wire::Serving&) {
                          uplink_.tell(TaskServing{attempt_, task.task().id});
                        }},
             message);
}

}  // namespace oarlock::agent

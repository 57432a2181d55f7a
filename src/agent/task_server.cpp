#include "agent/task_server.hpp"

#include "os/unix_socket.hpp"

namespace oarlock::agent {
namespace {

// While a task keeps reporting, the agent comes by this often, and the task makes no system call.
constexpr Seconds report_interval{0.01};

os::Fd listen_on(const std::string& address) {
  auto listener = os::try_listen(address);
  if (!listener) throw std::runtime_error("the socket name " + address + " is taken");
  return std::move(*listener);
}

}  // namespace

TaskServer::TaskServer(link::Loop& loop, Uplink& uplink, SaveServer& saves, LoadServer& loads,
                       const Prepare& plan, const Gang& gang, FindTask find_task,
                       StoreResults store_results)
    : loop_(loop),
      uplink_(uplink),
      saves_(saves),
      loads_(loads),
      plan_(plan),
      gang_(gang),
      find_task_(std::move(find_task)),
      store_results_(std::move(store_results)),
      address_("oarlock-" + os::random_hex(32)),
      listener_(loop, listen_on(address_)),
      groups_(loop, uplink, plan),
      stops_(plan.tasks) {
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
    caller->channel.listen(
        [this, caller](wire::FromTask message, const std::string& payload) {
          on_message(*caller, std::move(message), payload);
        },
        [this, caller](const auto&) {
          forward_reports(*caller);
          if (caller->task != nullptr) saves_.on_caller_gone(*caller);
          loads_.on_caller_gone(*caller);
          groups_.on_caller_gone(*caller);
          callers_.erase(caller);
        });
  }
}

void TaskServer::drain(const TaskProcess& task) {
  accept_waiting();
  for (auto next = callers_.begin(); next != callers_.end();) {
    Caller& caller = *next++;
    if (caller.task == nullptr || caller.task == &task) caller.channel.drain();
  }
  drain_mailboxes(task);
}

void TaskServer::drain_mailboxes(const TaskProcess& task) {
  for (auto& caller : callers_) {
    if (caller.task == &task) forward_reports(caller);
  }
}

void TaskServer::on_message(Caller& caller, wire::FromTask message, const std::string& payload) {
  const auto* hello = std::get_if<wire::Hello>(&message);
  if (hello != nullptr && hello->attempt == plan_.attempt && caller.task == nullptr) {
    caller.task = find_task_(hello->task);
  }
  if (caller.task == nullptr) return caller.channel.fail("it is not a task of this attempt");
  TaskProcess& task = *caller.task;
  std::visit(
      Overloaded{
          [](wire::Hello&) {},
          [&](wire::Raised& raised) {
            task.on_raised(std::move(raised));
            if (calls_function(plan_.run)) store_results_(task.task(), [] {});
            caller.channel.tell(wire::Done{});
          },
          [&](wire::TracebackPrinted&) {
            task.on_traceback_printed();
            caller.channel.tell(wire::Done{});
          },
          [&](wire::ImportNews& news) { task.on_imports(news); },
          [&](wire::Serving&) { uplink_.tell(TaskServing{plan_.attempt, task.task().id}); },
          [&](wire::Join&) { welcome(caller); }, [&](wire::Wake&) { look_for_reports(caller); },
          [&](wire::TakeShare& share) {
            uplink_.tell(ShareTaken{plan_.attempt, task.task().id, share.dataset, share.fingerprint,
                                    share.start, share.is_sample});
            caller.channel.tell(wire::Done{});
          },
          [&](wire::Overflow&) {
            forward_reports(caller, payload);
            caller.awaits_window = !uplink_.window_is_open();
            if (!caller.awaits_window) caller.channel.tell(wire::Done{});
          },
          [&](wire::AwaitDecision&) { stops_.serve(caller); },
          [&](wire::JoinGroup& request) { groups_.serve(caller, request); },
          [&](wire::Returned&) {
            drain_mailboxes(task);
            store_results_(task.task(),
                           [this, id = task.task().id, &caller, alive = caller.lifetime.watch()] {
                             uplink_.tell(TaskReturned{plan_.attempt, id});
                             if (!alive.expired()) caller.channel.tell(wire::Done{});
                           });
          },
          [&]<class Call>(Call& checkpoint_call) {
            // A checkpoint records how many reports came before it.
            drain_mailboxes(task);
            if constexpr (requires { loads_.serve(caller, checkpoint_call); }) {
              loads_.serve(caller, checkpoint_call);
            } else {
              // The task is answered first, since its pause need not include the work below.
              if (!std::is_same_v<Call, wire::BeginSave>) caller.channel.tell(wire::Done{});
              saves_.serve(caller, checkpoint_call);
            }
          }},
      message);
}

void TaskServer::welcome(Caller& caller) {
  const os::Fd memory = os::make_shared_memory("oarlock-reports", sizeof(wire::Mailbox));
  caller.shared = os::Mapping::shared(memory.get(), sizeof(wire::Mailbox));
  auto passed = copy_to_pass(memory);
  passed.push_back(os::Fd::duplicate(stops_.memory().get()));
  caller.channel.tell(
      wire::Welcome{caller.task->task(), gang_.world_size, plan_.run.call_folder,
                    gang_.ranked_hosts, plan_.run.datasets, stops_.gate_of(caller.task->task())},
      {}, std::move(passed));
}

void TaskServer::look_for_reports(Caller& caller) {
  if (caller.mailbox() == nullptr) return;
  const bool idle = uplink_.window_is_open() && !forward_reports(caller);
  if (idle && caller.mailbox()->stop_looking()) return;
  caller.next_look.after(report_interval, [this, &caller] { look_for_reports(caller); });
}

bool TaskServer::forward_reports(Caller& caller, std::string_view more) {
  if (caller.mailbox() == nullptr) return false;
  const std::string batch = caller.mailbox()->take().append(more);
  if (!batch.empty()) uplink_.send_in_window(Reports{plan_.attempt, caller.task->task().id}, batch);
  return !batch.empty();
}

void TaskServer::on_window_open() {
  for (auto& caller : callers_) {
    if (std::exchange(caller.awaits_window, false)) caller.channel.tell(wire::Done{});
  }
}

}  // namespace oarlock::agent

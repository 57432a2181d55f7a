#include "worker/session.hpp"

#include <pthread.h>

#include "oarlock/worker.hpp"
#include "os/environment.hpp"
#include "wire/reports.hpp"
#include "worker/stages.hpp"

namespace oarlock::worker {
namespace {

struct ThreadSession {
  Session* session = nullptr;
  // Reset, not merely freed: a static object's destructor may still report afterwards.
  ~ThreadSession() { reset(); }
  void reset() { delete std::exchange(session, nullptr); }
};

thread_local ThreadSession this_thread;

int number_from(const char* variable) {
  return parse_count(os::variable(variable).value_or(""), 0, INT32_MAX);
}

os::Fd connect_to_agent(const std::string& address) {
  try {
    return os::connect_to(address);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::connection_refused) throw;
    agent_gone();
  }
}

}  // namespace

void agent_gone() {
  throw std::runtime_error("this process's Oarlock job has ended, or its agent has died");
}

wire::BlockingConnection connect_as_task() {
  const auto address = os::variable("OARLOCK_AGENT");
  if (!address) {
    throw std::runtime_error(
        "this call works only inside an Oarlock job: start the program with `oarlock run`, or "
        "check in_job() first");
  }
  wire::BlockingConnection connection(connect_to_agent(*address));
  const wire::FromTask hello =
      wire::Hello{number_from("OARLOCK_ATTEMPT"), number_from("OARLOCK_TASK_ID")};
  if (!connection.send(wire::encode(hello), {})) agent_gone();
  return connection;
}

Session& Session::current() {
  if (this_thread.session != nullptr) return *this_thread.session;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { this_thread.reset(); });
  this_thread.session = new Session();
  return *this_thread.session;
}

Session::Session() : connection_(connect_as_task()) {
  identity_ = ask<wire::Welcome>(wire::Join{});
  mailbox_ = os::Mapping::shared(take_descriptor().get(), sizeof(wire::Mailbox));
  gates_ =
      os::Mapping::shared(take_descriptor().get(), (identity_.gate + 1) * sizeof(wire::StopGate));
}

void Session::tell(const wire::FromTask& message, std::string_view payload) {
  if (!connection_.send(wire::encode(message), payload)) agent_gone();
}

wire::ToTask Session::await_answer() {
  const auto frame = connection_.receive();
  if (!frame) agent_gone();
  auto answer = wire::decode<wire::ToTask>(frame->header);
  if (const auto* refused = std::get_if<wire::Refused>(&answer)) {
    throw CheckpointError(refused->reason);
  }
  return answer;
}

}  // namespace oarlock::worker

namespace oarlock {

using worker::Session;

bool in_job() { return os::variable("OARLOCK_AGENT").has_value(); }
int world_rank() { return Session::current().identity().task.rank; }
int local_rank() { return Session::current().identity().task.local_rank; }
int world_size() { return Session::current().identity().world_size; }
std::string role() { return Session::current().identity().task.role; }
int role_index() { return Session::current().identity().task.index; }

bool should_stop() {
  Session& session = Session::current();
  wire::StopGate& gate = session.gate();
  const uint64_t call = ++gate.calls;
  uint64_t stop_at = 0;
  while ((stop_at = gate.stop_at) == wire::StopGate::undecided) {
    session.ask<wire::Done>(wire::AwaitDecision{});
  }
  return stop_at != wire::StopGate::never && call >= stop_at;
}

void report(const Metrics& metrics) {
  Session& session = Session::current();
  std::string& record = session.report_draft;
  record.clear();
  const auto now = std::chrono::system_clock::now();
  if (const std::string stage = worker::current_stage(); stage.empty()) {
    wire::append_report(record, now, metrics);
  } else {
    Metrics nested;
    Value::Dict of_stage;
    for (const auto& entry : metrics) (entry.first == "step" ? nested : of_stage).push_back(entry);
    nested.emplace_back(stage, std::move(of_stage));
    wire::append_report(record, now, nested);
  }
  if (!session.mailbox().put(record)) {
    session.ask<wire::Done>(wire::Overflow{}, record);
  } else if (session.mailbox().needs_waking()) {
    session.tell(wire::Wake{});
  }
}

}  // namespace oarlock

#pragma once

#include <array>

#include "os/memory.hpp"
#include "wire/blocking_connection.hpp"
#include "wire/mailbox.hpp"
#include "wire/stop_gate.hpp"
#include "wire/task_messages.hpp"

namespace oarlock::worker {

/// A new connection, on which this task has said Hello. Throws outside a job.
wire::BlockingConnection connect_as_task();
[[noreturn]] void agent_gone();

/// One thread's connection to the agent. With one for each thread there is no lock to take, a
/// thread that waits holds up no other, and a forked child simply makes its own.
class Session {
 public:
  /// This thread's. Throws outside a job.
  static Session& current();

  const wire::Welcome& identity() const { return identity_; }
  wire::Mailbox& mailbox() const {
    return *reinterpret_cast<wire::Mailbox*>(mailbox_.bytes().data());
  }
  wire::StopGate& gate() const {
    return reinterpret_cast<wire::StopGate*>(gates_.bytes().data())[identity_.gate];
  }

  void tell(const wire::FromTask& message, std::string_view payload = {});

  /// Throws CheckpointError if the agent refuses.
  template <class Answer>
  Answer ask(const wire::FromTask& message, std::string_view payload = {}) {
    tell(message, payload);
    return std::get<Answer>(await_answer());
  }
  os::Fd take_descriptor() { return connection_.take_descriptor(); }

  /// The save buffers stay mapped, since faulting their pages in costs more than the copy.
  struct MappedBuffer {
    /// Shared with whatever has pinned it for a GPU.
    std::shared_ptr<os::Mapping> mapping;
    int64_t memory_id = 0;
    size_t touched = 0;
  };
  std::array<MappedBuffer, wire::buffers_per_task> buffers;
  std::string report_draft;

 private:
  Session();
  wire::ToTask await_answer();

  wire::BlockingConnection connection_;
  wire::Welcome identity_;
  os::Mapping mailbox_;
  os::Mapping gates_;
};

}  // namespace oarlock::worker

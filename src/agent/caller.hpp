#pragma once

#include "agent/save_buffers.hpp"
#include "agent/task_process.hpp"
#include "wire/mailbox.hpp"

namespace oarlock::agent {

/// One connection from a task. It asks one thing at a time.
struct Caller {
  Caller(link::Loop& loop, os::Fd socket) : channel(loop, std::move(socket)), next_look(loop) {}

  wire::Mailbox* mailbox() const { return reinterpret_cast<wire::Mailbox*>(shared.bytes().data()); }

  link::Channel<wire::FromTask, wire::ToTask> channel;
  /// Null until it has said which task it is.
  TaskProcess* task = nullptr;
  /// Empty until it has joined.
  os::Mapping shared;
  link::Timer next_look;
  bool awaits_window = false;
  link::Lifetime lifetime;
};

inline std::vector<os::Fd> copy_to_pass(const os::Fd& descriptor) {
  std::vector<os::Fd> passed;
  passed.push_back(os::Fd::duplicate(descriptor.get()));
  return passed;
}

}  // namespace oarlock::agent

#include "agent/warm_interpreter.hpp"

#include <sys/mman.h>

#include <csignal>

#include "os/unix_socket.hpp"

namespace oarlock::agent {

WarmInterpreter::WarmInterpreter(link::Loop& loop, os::Command command, wire::WarmPlan plan)
    : loop_(loop), command_(std::move(command)), plan_(std::move(plan)) {}

WarmInterpreter::~WarmInterpreter() { discard(); }

void WarmInterpreter::launch() {
  auto [ours, theirs] = os::make_socket_pair();
  // Files, not pipes: the interpreter reads back what its imports printed, for each task to repeat.
  const auto output = os::Fd::checked(memfd_create("output", MFD_CLOEXEC), "memfd_create");
  const auto errors = os::Fd::checked(memfd_create("errors", MFD_CLOEXEC), "memfd_create");
  os::Command command = command_;
  command.output = output.get();
  command.errors = errors.get();
  command.passed = theirs.get();
  command.environment.push_back(fmt::format("OARLOCK_WARM_FD={}", theirs.get()));
  pid_ = os::spawn(command);
  channel_.emplace(loop_, std::move(ours));
  channel_->listen([this](const auto& message, const auto&) { on_message(message); },
                   [this](const auto&) {
                     discard();
                     serve();
                   });
  channel_->tell(plan_);
}

void WarmInterpreter::discard() {
  if (pid_ != 0) kill(std::exchange(pid_, 0), SIGKILL);
  channel_.reset();
  ready_.reset();
  if (!requests_.empty()) requests_.front().sockets.clear();
}

void WarmInterpreter::on_reaped(pid_t pid) {
  if (pid != pid_) return;
  pid_ = 0;
  // Its last words may be a refusal.
  if (channel_) channel_->drain();
  if (pid_ == 0 && channel_) channel_->fail("it ended");
}

void WarmInterpreter::fork(size_t count, Callback callback) {
  requests_.push_back({count, std::move(callback)});
  serve();
}

void WarmInterpreter::serve() {
  if (requests_.empty() || !requests_.front().sockets.empty()) return;
  Request& request = requests_.front();
  if (refusal_) return answer({.reason = *refusal_});
  try {
    if (!channel_) {
      if (++request.launches <= 2) return launch();
      refusal_ = "the warm interpreter kept ending before it could fork";
      return serve();
    }
    if (!ready_) return;
    std::vector<os::Fd> passed;
    while (passed.size() < request.count) {
      auto [ours, theirs] = os::make_socket_pair();
      request.sockets.push_back(std::move(ours));
      passed.push_back(std::move(theirs));
    }
    channel_->tell(wire::Fork{}, {}, std::move(passed));
  } catch (const std::system_error& error) {
    answer({.reason = error.what()});
  }
}

void WarmInterpreter::answer(ForkResult result) {
  const Callback callback = std::move(requests_.front().callback);
  requests_.pop_front();
  callback(std::move(result));
  serve();
}

void WarmInterpreter::on_message(const wire::FromInterpreter& message) {
  std::visit(
      Overloaded{[&](const wire::WarmReady& ready) { ready_ = ready.reason; },
                 [&](const wire::WarmRefused& refused) {
                   refusal_ = refused.reason;
                   discard();
                 },
                 [&](const wire::WarmStale&) { discard(); },
                 [&](const wire::Forked& forked) {
                   if (requests_.empty() ||
                       forked.pids.size() != requests_.front().sockets.size()) {
                     return discard();
                   }
                   ForkResult result{.reason = ready_.value_or("")};
                   for (auto& socket : requests_.front().sockets) {
                     result.tasks.push_back({forked.pids[result.tasks.size()], std::move(socket)});
                   }
                   answer(std::move(result));
                 }},
      message);
  serve();
}

}  // namespace oarlock::agent

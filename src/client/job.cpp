#include "client/job.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "checkpoint/given.hpp"
#include "os/machine.hpp"
#include "os/process.hpp"
#include "store/job_folder.hpp"

namespace oarlock::client {

JobSpec spec_from(const std::vector<Setting>& settings) {
  return make_spec(settings, {ProgramKind::module, "oarlock._task"},
                   {os::usable_cores(), static_cast<int>(os::gpus().size())});
}

Job::Job(const std::string& oarlock_program, const wire::OpenJob& request)
    : owner_(getpid()), settings_(request.settings) {
  auto [ours, theirs] = os::make_socket_pair();
  // Not tied to this thread's life: the controller watches the socket and the process.
  controller_ =
      os::spawn({.arguments = {oarlock_program, "controller", std::to_string(theirs.get())},
                 .environment = os::assignments(os::current_environment()),
                 .input = fcntl(STDIN_FILENO, F_GETFD) == 0 ? STDIN_FILENO : -1,
                 .errors = fcntl(STDERR_FILENO, F_GETFD) == 0 ? STDERR_FILENO : -1,
                 .passed = theirs.get(),
                 .dies_with_parent = false});
  theirs.reset();
  connection_.emplace(std::move(ours));
  tell(request);
  auto answer = next_event(nullptr).message;
  if (const auto* rejected = std::get_if<wire::JobRejected>(&answer)) {
    reap();
    throw std::invalid_argument(rejected->reason);
  }
  opened_ = std::get<wire::JobOpened>(std::move(answer));
}

Job::~Job() {
  // A forked copy of the owner must leave the job alone.
  if (getpid() != owner_ || controller_ == 0) return;
  close();
  // Unread events must not keep the controller waiting.
  while (connection_->receive()) {
  }
  reap();
}

void Job::reap() {
  // Fails, harmlessly, where the program ignores SIGCHLD or reaps all children itself.
  os::retry([&] { return waitpid(controller_, nullptr, 0); });
  controller_ = 0;
}

fs::path Job::logdir() const { return fs::canonical(store::JobFolder::at(folder()).logdir_link()); }

RunSpec Job::plan_run(const std::vector<Setting>& settings) {
  auto all = settings_;
  all.insert(all.end(), settings.begin(), settings.end());
  RunSpec run = spec_from(all).run;
  given_pin_ = checkpoint::settle_given(run);
  const auto job = store::JobFolder::at(folder());
  // Another job may have used the same logdir, and its checkpoints are not this run's.
  for (run.number = 1; !fs::create_directory(job.run_folder(run.number));) ++run.number;
  run.folder = fs::canonical(job.run_folder(run.number));
  run.call_folder = job.calls() / std::to_string(run.number);
  fs::create_directories(run.call_folder);
  return run;
}

void Job::tell(const wire::FromOwner& message) {
  // If the controller has gone, next_event() says so.
  if (getpid() == owner_) connection_->send(wire::encode(message), {});
}

void Job::start_run(const RunSpec& run) { tell(wire::RunFunction{run}); }
void Job::cancel_run() { tell(wire::CancelRun{}); }
void Job::close() { tell(wire::CloseJob{}); }

void Job::preempt(int signal) const {
  if (controller_ != 0) kill(controller_, signal);
}

JobEvent Job::next_event(Interrupted interrupted) {
  const std::unique_lock lock(receiving_, std::try_to_lock);
  if (!lock || getpid() != owner_) {
    throw std::runtime_error("a job is followed by one thread of the process that started it");
  }
  std::string payload;
  JobEvent event;
  do {
    // A signal is not let in between the pieces of one round.
    auto frame = controller_ != 0 ? connection_->receive(payload.empty() ? interrupted : nullptr)
                                  : std::nullopt;
    if (!frame) {
      if (controller_ != 0) reap();
      throw std::runtime_error(
          fmt::format("job {} has ended: its controller is gone", opened_.spec.name));
    }
    event.message = wire::decode<wire::ToOwner>(frame->header);
    payload += frame->payload;
  } while (std::holds_alternative<wire::RoundDue>(event.message) &&
           std::get<wire::RoundDue>(event.message).ranks.empty());
  event.payload = std::move(payload);
  if (std::holds_alternative<wire::JobEnded>(event.message)) reap();
  return event;
}

}  // namespace oarlock::client

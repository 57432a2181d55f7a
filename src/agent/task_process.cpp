#include "agent/task_process.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "frameworks/peer_errors.hpp"
#include "os/inspection.hpp"
#include "os/process_tree.hpp"

namespace oarlock::agent {
namespace {

constexpr size_t last_words_size = 4096;

}  // namespace

TaskProcess::TaskProcess(link::Loop& loop, Uplink& uplink, int attempt, Task task)
    : loop_(loop), uplink_(uplink), attempt_(attempt), task_(std::move(task)) {}

std::vector<os::Fd> TaskProcess::open_streams() {
  std::vector<os::Fd> streams;
  streams.push_back(task_.rank == 0 ? os::Fd::duplicate(STDIN_FILENO)
                                    : os::open_file("/dev/null", O_RDWR));
  for (const Stream stream : {Stream::out, Stream::err}) {
    os::Pipe pipe = os::make_pipe();
    pipes_.emplace_back(
        loop_, std::move(pipe.read),
        [this, stream](std::string_view bytes) { return send_output(stream, bytes); },
        [this] { return os::is_runnable(pid_); });
    streams.push_back(std::move(pipe.write));
  }
  return streams;
}

void TaskProcess::start_cold(os::Command command, const os::Environment& identity,
                             const std::string& reason) {
  const auto streams = open_streams();
  command.input = streams[0].get();
  command.output = streams[1].get();
  command.errors = streams[2].get();
  std::erase_if(command.environment, [&](const std::string& entry) {
    return identity.contains(entry.substr(0, entry.find('=')));
  });
  for (auto& entry : os::assignments(identity)) command.environment.push_back(std::move(entry));
  pid_ = os::spawn(command);
  uplink_.tell(TaskStarted{attempt_, task_.id, pid_, StartMode::cold, reason});
}

void TaskProcess::start_warm(ForkedTask forked, const os::Environment& identity,
                             const ForkResult& origin) {
  if (task_.resources.memory_is_limit) inherited_memory_ = os::anonymous_memory(forked.pid);
  setup_.emplace(loop_, std::move(forked.socket));
  setup_->listen([](const auto&, const auto&) {}, [this](const auto&) { setup_.reset(); });
  setup_->tell(wire::TaskSetup{os::assignments(identity)}, {}, open_streams());
  pid_ = forked.pid;
  interpreter_ = origin.interpreter;
  generation_ = origin.generation;
  const StartMode mode = origin.preloaded.empty() ? StartMode::cold : StartMode::warm;
  uplink_.tell(TaskStarted{attempt_, task_.id, pid_, mode, origin.reason, origin.preloaded});
}

void TaskProcess::on_imports(const wire::ImportNews& news) {
  if (interpreter_ == nullptr) return;
  std::visit(Overloaded{[&](const wire::Imported& imported) {
                          interpreter_->learn(imported, last_import_);
                          if (imported.not_preloaded.empty()) return;
                          uplink_.tell(TaskImported{attempt_, task_.id, imported.not_preloaded});
                        },
                        [&](const wire::ImportConflict& conflict) {
                          interpreter_->learn(conflict, generation_, last_import_);
                          drain_output();
                          uplink_.tell(PreloadRejected{attempt_, task_.id, conflict.reason});
                        }},
             news);
}

bool TaskProcess::send_output(Stream stream, std::string_view bytes) {
  if (stream == Stream::err) {
    last_words_ += bytes.substr(bytes.size() - std::min(bytes.size(), last_words_size));
    last_words_.erase(0, last_words_.size() - std::min(last_words_.size(), last_words_size));
  }
  return uplink_.send_in_window(
      Output{attempt_, task_.id, stream, printing_traceback_ && stream == Stream::err}, bytes);
}

void TaskProcess::on_raised(wire::Raised raised) {
  drain_output();
  printing_traceback_ = true;
  const bool lost_peer = frameworks::tells_of_lost_peer(raised.traceback);
  uplink_.tell(TaskRaised{attempt_, task_.id, std::move(raised.summary),
                          std::move(raised.traceback), lost_peer});
}

void TaskProcess::on_traceback_printed() {
  drain_output();
  printing_traceback_ = false;
}

void TaskProcess::on_signalled(int signal) {
  signalled_ = true;
  killed_ |= signal == SIGKILL;
}

void TaskProcess::on_exit(const os::Reaped& end, bool kernel_ran_out_of_memory) {
  drain_output();
  printing_traceback_ = false;
  TaskExited exited{attempt_, task_.id, {end.code, end.signal, end.peak_memory, end.cpu_time}};
  // A large process takes a while to die, so another's KILL may come to light after our TERM.
  exited.stopped = end.signal == SIGKILL ? killed_ : signalled_;
  if (!exited.stopped && (end.code != 0 || end.signal != 0)) {
    // A shell that wraps the program passes the signal on as an exit code.
    exited.out_of_memory =
        kernel_ran_out_of_memory && (end.signal == SIGKILL || end.code == 128 + SIGKILL);
    // Frameworks abort when a background thread loses a peer.
    exited.lost_peer =
        (end.signal == 0 || end.signal == SIGABRT) && frameworks::tells_of_lost_peer(last_words_);
    exited.last_words = last_words_;
    exited.over_limit = over_limit_;
  }
  uplink_.tell(exited);
}

void TaskProcess::resume_output() {
  for (auto& pipe : pipes_) pipe.resume();
}

void TaskProcess::drain_output() {
  for (auto& pipe : pipes_) pipe.drain();
}

}  // namespace oarlock::agent

#include "agent/warm_interpreter.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "os/installation.hpp"
#include "os/unix_socket.hpp"

namespace oarlock::agent {
namespace {

// The interpreter catches up only once the tasks have stopped importing, so as not to slow them.
constexpr Seconds quiet_before_catching_up{1};
constexpr int most_deaths = 2;
constexpr int most_stale = 5;

void add_probe(std::vector<std::string>& environment) {
  // By descriptor, since LD_PRELOAD cannot hold a path with a space or a colon in it.
  static const os::Fd probe =
      os::open_file(os::installation().package / "lib/import_probe.so", O_RDONLY);
  const std::string path = fmt::format("/proc/{}/fd/{}", getpid(), probe.get());
  for (auto& entry : environment) {
    if (!entry.starts_with("LD_PRELOAD=")) continue;
    entry += ":" + path;
    return;
  }
  environment.push_back("LD_PRELOAD=" + path);
}

}  // namespace

WarmInterpreter::~WarmInterpreter() { discard(); }

void WarmInterpreter::launch() {
  auto [ours, theirs] = os::make_socket_pair();
  // Files, not pipes: the interpreter reads back what its imports printed, for each task to repeat.
  const auto output = os::Fd::checked(memfd_create("output", MFD_CLOEXEC), "memfd_create");
  const auto errors = os::Fd::checked(memfd_create("errors", MFD_CLOEXEC), "memfd_create");
  os::Command command = program_.command;
  command.output = output.get();
  command.errors = errors.get();
  command.passed = theirs.get();
  command.environment.push_back(fmt::format("OARLOCK_WARM_FD={}", theirs.get()));
  add_probe(command.environment);
  pid_ = os::spawn(command);
  ++generation_;
  channel_.emplace(loop_, std::move(ours));
  channel_->listen([this](const auto& message, const auto&) { on_message(message); },
                   [this](const auto&) {
                     discard();
                     ++deaths_;
                     serve();
                   });
}

void WarmInterpreter::discard() {
  if (pid_ != 0) kill(std::exchange(pid_, 0), SIGKILL);
  channel_.reset();
  awaited_.reset();
  if (requests_.empty()) return;
  requests_.front().sockets.clear();
  requests_.front().checked = false;
}

void WarmInterpreter::on_reaped(pid_t pid) {
  if (pid != pid_) return;
  pid_ = 0;
  // Its last words may be a refusal.
  if (channel_) channel_->drain();
  if (pid_ == 0 && channel_) channel_->fail("it ended");
}

void WarmInterpreter::fork(WarmProgram program, size_t count, Callback callback) {
  program_ = std::move(program);
  requests_.push_back({count, std::move(callback)});
  serve();
}

void WarmInterpreter::learn(const wire::Imported& news, std::string& previous) {
  program_.record->add(news, previous);
  catch_up_.after(quiet_before_catching_up, [this] {
    wants_to_catch_up_ = program_.record->plan() != plan_;
    serve();
  });
}

void WarmInterpreter::learn(const wire::ImportConflict& conflict, int generation,
                            std::string& previous) {
  // Every task of the gang may meet the same one.
  if (std::exchange(conflicting_generation_, generation) == generation) return;
  program_.record->add(conflict, previous);
  catch_up_.cancel();
  discard();
  serve();
}

void WarmInterpreter::end_job() {
  if (!requests_.empty() && !requests_.front().sockets.empty()) discard();
  requests_.clear();
  refusal_.reset();
  deaths_ = stale_ = 0;
  is_new_job_ = true;
}

void WarmInterpreter::send_plan() {
  if (!channel_) launch();
  plan_ = program_.record->plan();
  awaited_ = program_.record;
  wants_to_catch_up_ = false;
  const bool starts_job = !requests_.empty() && std::exchange(is_new_job_, false);
  channel_->tell(wire::Preload{program_.program, plan_, program_.task_variables, starts_job});
}

void WarmInterpreter::serve() {
  if (awaited_ || (!requests_.empty() && !requests_.front().sockets.empty())) return;
  if (deaths_ >= most_deaths) refusal_ = "the warm interpreter kept ending before it could fork";
  if (stale_ >= most_stale) refusal_ = "no warm interpreter was fit to fork";
  auto refusal = refusal_;
  if (program_.record->is_hopeless()) refusal = "the program kept rejecting what was preloaded";
  try {
    if (requests_.empty()) {
      if (wants_to_catch_up_ && !refusal) send_plan();
      return;
    }
    Request& request = requests_.front();
    if (refusal) return answer({.reason = *refusal});
    if (!std::exchange(request.checked, true)) return send_plan();
    std::vector<os::Fd> passed;
    while (passed.size() < request.count) {
      auto [ours, theirs] = os::make_socket_pair();
      request.sockets.push_back(std::move(ours));
      passed.push_back(std::move(theirs));
    }
    channel_->tell(wire::Fork{}, {}, std::move(passed));
  } catch (const std::system_error& error) {
    if (!requests_.empty()) answer({.reason = error.what()});
  }
}

void WarmInterpreter::answer(ForkResult result) {
  const Callback callback = std::move(requests_.front().callback);
  requests_.pop_front();
  callback(std::move(result));
  serve();
}

void WarmInterpreter::on_forked(const wire::Forked& forked) {
  if (requests_.empty() || forked.pids.size() != requests_.front().sockets.size()) return discard();
  deaths_ = 0;
  ForkResult result{.reason = preloaded_.empty() ? "no library was preloaded"
                                                 : "preloaded " + join(preloaded_, ", "),
                    .preloaded = preloaded_,
                    .interpreter = this,
                    .generation = generation_};
  for (auto& socket : requests_.front().sockets) {
    result.tasks.push_back({forked.pids[result.tasks.size()], std::move(socket)});
  }
  answer(std::move(result));
}

void WarmInterpreter::on_message(const wire::FromInterpreter& message) {
  const auto record = std::exchange(awaited_, nullptr);
  std::visit(Overloaded{[&](const wire::Preloaded& preloaded) {
                          if (record) {
                            record->set_digest(preloaded.digest);
                            record->set_source_version(preloaded.source_version);
                          }
                          plan_.digest = preloaded.digest;
                          preloaded_ = preloaded.libraries;
                          stale_ = 0;
                        },
                        [&](const wire::Stale& stale) {
                          if (record) record->add(stale);
                          discard();
                          ++stale_;
                          wants_to_catch_up_ = true;
                        },
                        [&](const wire::PreloadRefused& refused) {
                          refusal_ = refused.reason;
                          discard();
                        },
                        [&](const wire::Forked& forked) { on_forked(forked); }},
             message);
  serve();
}

}  // namespace oarlock::agent

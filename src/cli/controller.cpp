#include "control/controller.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/new_job.hpp"
#include "cli/text.hpp"
#include "store/line_merger.hpp"
#include "wire/blocking_connection.hpp"
#include "wire/owner_messages.hpp"
#include "wire/reports.hpp"

// The controller of a job that a Python program owns.
namespace oarlock::cli {
namespace {

class Owner : public control::Observer {
 public:
  Owner(link::Loop& loop, os::Fd socket, store::JobFolder folder)
      : channel_(loop, std::move(socket)), folder_(std::move(folder)) {
    // The socket alone would not do: children that the owner has forked keep it open.
    if (os::Fd process{static_cast<int>(syscall(SYS_pidfd_open, getppid(), 0))}) {
      process_.emplace(loop, std::move(process));
    }
  }

  void attach(control::Controller& controller) {
    controller_ = &controller;
    if (process_) process_->when_readable([this] { on_gone(); });
    channel_.listen([this](wire::FromOwner message, const auto&) { obey(std::move(message)); },
                    [this](const auto&) { on_gone(); });
    channel_.tell(wire::JobOpened{controller.record().spec, folder_.path()});
  }

  /// Waits for the owner to take all that is left, unless it has gone.
  void finish(link::Loop& loop, const Outcome& outcome) {
    controller_ = nullptr;
    loop_to_stop_ = &loop;
    if (gone_) return;
    channel_.tell(wire::JobEnded{format_outcome(folder_, outcome)});
    channel_.when_flushed([&loop] { loop.post([&loop] { loop.stop(); }); });
    loop.run();
  }

  void on_output(const Task& task, Stream stream, std::string_view bytes) override {
    print(stream, screen(stream).add(store::prefix_for(task.name), 0, bytes));
  }
  void on_notice(const std::string& message) override {
    print(Stream::err, fmt::format("{}oarlock: {}\n", screen(Stream::err).end_line(), message));
  }
  void when_caught_up(std::function<void()> callback) override {
    channel_.when_flushed(std::move(callback));
  }
  void on_reserved() override { tell(wire::JobReserved{controller_->record().tensorboard_url}); }
  void on_checkpoint(const CheckpointRef& checkpoint) override {
    tell(wire::CheckpointCommitted{checkpoint.path});
  }

  void on_round(const Round& round) override {
    std::string batch;
    for (const auto& report : round.reports) {
      wire::append_report(batch, report.time, report.values, report.index);
    }
    // A round of large reports may not fit in one frame.
    for (std::string_view rest = batch; !rest.empty();) {
      const auto piece = rest.substr(0, max_report_size);
      rest.remove_prefix(piece.size());
      tell(wire::RoundDue{rest.empty() ? round.ranks : std::vector<int>()}, piece);
    }
  }

  void on_run_ended(const Outcome& outcome) override {
    for (const Stream stream : {Stream::out, Stream::err}) print(stream, screen(stream).end_line());
    tell(wire::RunEnded{outcome,
                        outcome.failure ? "a run of " + format_outcome(folder_, outcome) : ""});
  }

 private:
  void obey(wire::FromOwner message) {
    if (controller_ == nullptr) return;
    std::visit(
        Overloaded{
            [](wire::OpenJob&) {},
            [&](wire::RunFunction& run) {
              controller_->handle(control::StartRun{std::move(run.spec)});
            },
            [&](wire::CancelRun&) { controller_->handle(control::Cancel{130, false, true}); },
            [&](wire::CloseJob&) { controller_->handle(control::Cancel{130, true, true}); }},
        message);
  }

  void on_gone() {
    if (std::exchange(gone_, true)) return;
    channel_.discard_unsent();
    if (loop_to_stop_ != nullptr) loop_to_stop_->stop();
    obey(wire::CloseJob{});
  }

  store::LineMerger& screen(Stream stream) { return screens_[static_cast<size_t>(stream)]; }
  void print(Stream stream, const std::string& text) {
    if (!text.empty()) tell(wire::Printed{stream}, text);
  }
  void tell(const wire::ToOwner& message, std::string_view payload = {}) {
    if (!gone_) channel_.tell(message, payload);
  }

  link::Channel<wire::FromOwner, wire::ToOwner> channel_;
  std::optional<link::Watch> process_;
  store::JobFolder folder_;
  control::Controller* controller_ = nullptr;
  link::Loop* loop_to_stop_ = nullptr;
  std::array<store::LineMerger, 2> screens_;
  bool gone_ = false;
};

store::HeldJob make_owned_job(const wire::OpenJob& request, JobRecord& record) {
  record = describe_new_job(request.settings, {ProgramKind::module, request.title});
  if (record.spec.run.resume) {
    refuse("resume: pass checkpoint= to run() to go on from an earlier job");
  }
  record.spec.owned = true;
  record.owner_pid = getppid();
  record.spec.logdir = request.logdir;
  return make_job(record);
}

}  // namespace

int controller(Arguments arguments) {
  os::Fd socket = inherited_socket(arguments);
  os::become_supervisor();
  // The owner says nothing more until it has an answer, so this reads nothing past the request.
  wire::BlockingConnection opening(os::Fd::duplicate(socket.get()));
  const auto frame = opening.receive();
  if (!frame) return 1;
  JobRecord record;
  std::optional<store::HeldJob> job;
  try {
    job = make_owned_job(std::get<wire::OpenJob>(wire::decode<wire::FromOwner>(frame->header)),
                         record);
  } catch (const std::exception& error) {
    opening.send(wire::encode<wire::ToOwner>(wire::JobRejected{error.what()}), {});
    return 2;
  }
  const store::JobFolder folder = job->folder;
  link::Loop loop;
  Owner owner(loop, std::move(socket), folder);
  control::Controller controller(loop, std::move(*job), std::move(record), owner);
  owner.attach(controller);
  const Outcome outcome = controller.run();
  std::error_code ignored;
  fs::remove_all(folder.calls(), ignored);
  owner.finish(loop, outcome);
  return 0;
}

}  // namespace oarlock::cli

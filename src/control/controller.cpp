#include "control/controller.hpp"

#include "package/outputs.hpp"
#include "store/stacks.hpp"

namespace oarlock::control {
namespace {

Cancel stop_for_signal(int signal) {
  return {.exit_code = 128 + signal, .preempts = os::is_preemption(signal)};
}

}  // namespace

Controller::Controller(link::Loop& loop, store::HeldJob job, JobRecord record, Observer& observer)
    : loop_(loop),
      job_(std::move(job)),
      observer_(observer),
      state_{.job = std::move(record),
             .controller = os::random_hex(16),
             .next_attempt = job_.folder.next_attempt()},
      logs_(job_.folder, state_.job.spec),
      timer_(loop),
      save_timer_(loop),
      engine_(engines::make_engine({loop, state_.job, job_.folder, *this})),
      time_limit_(loop),
      started_(loop.now()),
      stack_requests_(
          loop,
          [this] { state_.job.ended ? stack_requests_.answer_all() : handle(StacksWanted{}); }),
      checkpoints_(
          loop, state_.controller, [this](Event event) { handle(std::move(event)); },
          [this](const std::string& text) { act(Announce{"mirror", text, true}); }) {
  JobSpec& spec = state_.job.spec;
  if (!spec.owned) spec.run.folder = job_.folder.path();
  if (spec.code.copied) spec.code.copy = job_.folder.code();
  spec.packages.folder = job_.folder.packages();
  state_.job.stacks_socket = stack_requests_.address();
  files_.emplace(job_.folder, state_.job);
}

Outcome Controller::run() {
  for (const int signal : os::stop_signals()) {
    loop_.on_signal(signal, [this, signal] {
      // The user is waiting only for remote storage, or has asked twice.
      const bool is_impatient = state_.job.ended || state_.run.cancel_code;
      if (is_impatient && !os::is_preemption(signal)) checkpoints_.abandon();
      // A scheduler signals every host, and another's word may have come first.
      if (std::exchange(signalled_, true) || !state_.closing) handle(stop_for_signal(signal));
    });
  }
  handle(Begin{});
  loop_.run();
  return state_.last_outcome;
}

void Controller::handle(Event event) {
  const size_t phase = state_.phase.index();
  for (auto& action : step(state_, std::move(event), loop_.now())) {
    std::visit(
        [this](auto& what) {
          if constexpr (requires { checkpoints_.act(std::move(what)); }) {
            checkpoints_.act(std::move(what));
          } else {
            act(what);
          }
        },
        action);
  }
  // A job that is asked to stop needs no download.
  if (state_.closing && std::holds_alternative<Choosing>(state_.phase) &&
      state_.run.restarts == 0) {
    checkpoints_.abandon();
  }
  if (phase != state_.phase.index()) observer_.on_phase(phase_name(state_));
  const auto deadline = next_deadline(state_);
  if (std::exchange(deadline_, deadline) == deadline && timer_.pending()) return;
  timer_.cancel();
  if (deadline) timer_.after(*deadline - loop_.now(), [this] { handle(Tick{}); });
}

void Controller::on_agent(int agent, const Host& host, std::unique_ptr<engines::AgentLink> link) {
  Configure configuration{state_.job.spec};
  for (const auto& name : configuration.spec.secret_variables) {
    configuration.secrets[name] = os::variable(name).value_or("");
  }
  link->tell(configuration);
  link->listen(
      [this, agent](FromAgent message, const std::string& payload) {
        std::visit([&](auto& what) { hear(agent, what, payload); }, message);
      },
      [this, agent](const std::string& reason) {
        if (!agents_.was_retired(agent)) {
          agents_.remove(agent);
          return handle(HostLost{agent, engine_->on_agent_lost(agent, reason)});
        }
        handle(HostLost{agent, reason});
        agents_.remove(agent);
      });
  agents_.add(agent, host, std::move(link));
}

void Controller::on_file_link(std::unique_ptr<link::TlsSession> session) {
  files_->serve(std::move(session));
}

void Controller::on_notice(const std::string& text) { act(Announce{"hosts", text, true}); }

void Controller::retire_agents(link::Handler then) {
  if (!state_.job.ended) agents_.retire(1, "the gang is being placed again", std::move(then));
}

void Controller::on_reserved(std::vector<Allocation> allocations) {
  if (state_.job.state == JobState::reserving && state_.job.spec.tensorboard.enabled) {
    start_tensorboard();
  }
  handle(Reserved{std::move(allocations)});
}

void Controller::on_refused(const std::string& reason) { handle(ReserveRefused{reason}); }

void Controller::on_move(const std::string& reason, bool urgent) { handle(Move{reason, urgent}); }

void Controller::start_tensorboard() {
  const auto on_failure = [this](const std::string& reason) {
    act(Announce{"tensorboard", "the job goes on without TensorBoard: " + reason, true});
  };
  try {
    state_.job.tensorboard_url =
        tensorboard_.emplace(loop_, job_.folder, state_.job.spec, on_failure).url();
    act(Announce{"tensorboard", "TensorBoard is at " + state_.job.tensorboard_url, true});
  } catch (const std::runtime_error& error) {
    on_failure(error.what());
  }
}

const Task* Controller::find_task(int agent, int attempt, int task) const {
  const Placement& placement = state_.placement;
  if (attempt != state_.attempt.record.number || !state_.attempt.busy_agents.contains(agent)) {
    return nullptr;
  }
  if (task < 0 || std::cmp_greater_equal(task, placement.tasks.size())) return nullptr;
  return placement.hosts[placement.tasks[task].host].agent == agent ? &placement.tasks[task]
                                                                    : nullptr;
}

void Controller::hear(int agent, AgentNews& news, const std::string& /*payload*/) {
  if (auto* made = std::get_if<SaveMade>(&news)) {
    if (const Task* task = find_task(agent, made->attempt, made->task)) {
      made->step = reports_->count(*task);
      made->reported_scores = reports_->take_scores(*task);
    }
  }
  handle(Heard{agent, std::move(news)});
}

void Controller::hear(int agent, const Output& output, const std::string& bytes) {
  if (const Task* task = find_task(agent, output.attempt, output.task)) {
    keep([&] { logs_.append(*task, output, bytes); });
    if (!output.traceback && logs_.is_shown(*task, output.stream)) {
      observer_.on_output(*task, output.stream, bytes);
    }
    handle(Printed{});
  }
  confirm(agent, bytes.size());
}

void Controller::hear(int agent, const Reports& reports, const std::string& batch) {
  if (const Task* task = find_task(agent, reports.attempt, reports.task)) {
    auto numbered = reports_->add(*task, batch);
    keep([&] { reports_->write(*task, numbered); });
    observer_.on_reports(*task, numbered);
    handle(Reported{reports.attempt, task->id, std::move(numbered)});
  }
  confirm(agent, batch.size());
}

void Controller::hear(int /*agent*/, const Arrival& /*arrival*/, const std::string& /*payload*/) {}

void Controller::hear(int agent, const StopAsked& asked, const std::string& /*payload*/) {
  if (state_.closing) return;
  on_notice(fmt::format("stopping, since Oarlock on {} got {}", agents_.host_name(agent),
                        signal_name(asked.signal)));
  handle(stop_for_signal(asked.signal & 127));
}

void Controller::hear(int agent, const HostNotice& notice, const std::string& /*payload*/) {
  act(Announce{notice.kind, fmt::format("host {} {}", agents_.host_name(agent), notice.text),
               true});
}

void Controller::confirm(int agent, size_t size) {
  if (const auto cost = agents_.count(agent, size)) {
    observer_.when_caught_up([this, agent, cost] { agents_.send(agent, OutputShown{*cost}); });
  }
}

void Controller::act(const Reserve& reserve) { engine_->reserve(reserve.workers); }

void Controller::act(const Send& send) { agents_.send(send.agent, send.message); }

void Controller::act(const SendToAll& send) { agents_.send_to_all(send.message); }

void Controller::act(const SaveJob& /*save*/) {
  keep([&] { job_.folder.write_record(state_.job); });
}

void Controller::act(const SaveAttempt& save) {
  save_timer_.cancel();
  keep([&] { job_.folder.write_attempt(save.record); });
}

void Controller::act(const SaveAttemptSoon& /*save*/) {
  constexpr Seconds delay{1};
  if (!save_timer_.pending()) {
    save_timer_.after(delay, [this] { act(SaveAttempt{state_.attempt.record}); });
  }
}

void Controller::act(const OpenReports& /*open*/) {
  files_->begin_attempt(state_.attempt.record.number, state_.run.spec);
  reports_.emplace(job_.folder, state_.attempt.record,
                   tensorboard_folder(state_.job.spec, state_.run.spec));
}

void Controller::act(const ResumeReports& resume) { reports_->resume_at(resume.step); }

void Controller::act(const SaveStacks& save) {
  if (save.report) keep([&] { store::write_stacks(job_.folder, *save.report); });
  stack_requests_.answer_all();
}

void Controller::act(const Announce& announce) {
  keep([&] { job_.folder.append_event({loop_.now(), announce.kind, announce.message}); });
  if (announce.shown) observer_.on_notice(announce.message);
}

void Controller::act(const ShowReserved& /*show*/) {
  observer_.on_reserved();
  const auto limit = state_.job.spec.time_limit;
  if (!limit) return;
  time_limit_.after(*limit, [this, limit] {
    if (state_.closing || state_.job.ended) return;
    act(Announce{
        "time_limit",
        fmt::format("stopping, since the job has run for its limit of {}", format_duration(*limit)),
        true});
    // As timeout(1) exits.
    handle(Cancel{124});
  });
}

void Controller::act(const ShowCheckpoint& show) { observer_.on_checkpoint(show.checkpoint); }

void Controller::act(const Round& round) { observer_.on_round(round); }

void Controller::act(const EndRun& end) {
  checkpoints_.when_done([this, outcome = end.outcome] { observer_.on_run_ended(outcome); });
}

void Controller::act(const EndJob& end) {
  const Outcome& outcome = end.outcome;
  const std::string cause = outcome.failure ? ": " + headline(outcome.failure->cause) : "";
  // On a turn of its own, since the engine may be on the stack.
  agents_.retire(outcome.exit_code,
                 fmt::format("job {} {}{}", state_.job.spec.name, name_of(outcome.state), cause),
                 [this] { loop_.post([this] { release(); }); });
}

void Controller::release() {
  const auto& hosts = state_.placement.hosts;
  const int lead = hosts.empty() ? -1 : hosts[0].agent;
  agents_.clear();
  engine_.reset();
  files_.reset();
  keep([&] {
    for (const auto& line :
         package::place_outputs(job_.folder, state_.job.spec, agents_.labels(lead),
                                agents_.was_retired(lead), started_)) {
      act(Announce{"outputs", line, true});
    }
  });
  tensorboard_.reset();
  state_.job.tensorboard_url.clear();
  state_.job.stacks_socket.clear();
  const bool was_cancelled = state_.job.state == JobState::cancelled;
  const auto patience = was_cancelled ? std::optional(state_.job.spec.grace) : std::nullopt;
  checkpoints_.finish(patience, [this](const std::optional<std::string>& failure) {
    if (failure) act(Announce{"mirror", *failure, state_.job.state != JobState::succeeded});
    // The machine may be about to go, and its disk with it.
    if (failure && state_.job.state == JobState::succeeded) {
      Outcome& outcome = state_.last_outcome;
      state_.job.state = outcome.state = JobState::failed;
      state_.job.exit_code = outcome.exit_code = 1;
      state_.job.failure = outcome.failure =
          Failure{{.kind = FailureKind::checkpoint, .summary = *failure}};
    }
    // The record says that the job has ended only when that is true of all its processes and files.
    act(SaveJob{});
    loop_.stop();
  });
}

void Controller::keep(const std::function<void()>& write) {
  try {
    write();
  } catch (const std::system_error& error) {
    if (std::exchange(warned_of_disk_, true)) return;
    observer_.on_notice(
        fmt::format("the job goes on, but its logs and records in {} will be incomplete: {}",
                    job_.folder.path().string(), error.what()));
  }
}

}  // namespace oarlock::control

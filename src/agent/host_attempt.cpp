#include "agent/host_attempt.hpp"

#include <unistd.h>

#include <csignal>

#include "checkpoint/url_store.hpp"
#include "os/machine.hpp"
#include "os/process_tree.hpp"

namespace oarlock::agent {

HostAttempt::HostAttempt(link::Loop& loop, Uplink& uplink, Launcher& launcher, SaveBuffers& buffers,
                         Depot& depot, Prepare plan, const link::Handler& on_written)
    : loop_(loop),
      uplink_(uplink),
      launcher_(launcher),
      depot_(depot),
      plan_(std::move(plan)),
      writes_(loop, on_written),
      saves_(loop, uplink, buffers, depot, plan_, on_written),
      loads_(loop, uplink, buffers, saves_, depot, plan_),
      server_(
          loop, uplink, saves_, loads_, plan_, gang_,
          [this](int id) { return tasks_.contains(id) ? &tasks_.at(id) : nullptr; },
          [this](const Task& task, link::Handler then) { store_results(task, std::move(then)); }),
      stacks_(loop, uplink, fs::path(launcher.spec().code.copy).lexically_normal()),
      earlier_memory_kills_(os::out_of_memory_kills()) {
  for (const auto& task : plan_.tasks) {
    tasks_.try_emplace(task.id, loop, uplink, plan_.attempt, task);
  }
  const Prepared prepared = hold_ports();
  const auto on_installed =
      lifetime_.guard([this, prepared](const std::optional<std::string>& failure) {
        if (stop_signal_ != 0) return;
        if (failure) {
          return uplink_.tell(
              SetupFailed{plan_.attempt, "pip could not install the job's packages", *failure});
        }
        fetch_call(prepared);
      });
  if (launcher_.install_packages(on_installed)) {
    uplink_.tell(HostNotice{"installing", "is installing the job's packages"});
  } else {
    fetch_call(prepared);
  }
}

void HostAttempt::fetch_call(const Prepared& prepared) {
  if (!calls_function(plan_.run)) return uplink_.tell(prepared);
  const auto folder = std::make_shared<fs::path>();
  writes_.add(
      [&depot = depot_, run = plan_.run, folder](const std::stop_token& stop) {
        *folder = depot.fetch_call(run, stop);
      },
      [this, folder, prepared](const std::optional<std::string>& failure) {
        if (failure) {
          return uplink_.tell(SetupFailed{plan_.attempt, "cannot fetch the function: " + *failure});
        }
        plan_.run.call_folder = *folder;
        uplink_.tell(prepared);
      });
}

void HostAttempt::store_results(const Task& task, link::Handler then) {
  writes_.add(
      [&depot = depot_, attempt = plan_.attempt, name = task.name](const std::stop_token& stop) {
        depot.store_results(attempt, name, stop);
      },
      [this, then = std::move(then)](const std::optional<std::string>& failure) {
        if (failure) {
          return uplink_.tell(SetupFailed{plan_.attempt, "cannot send back a result: " + *failure});
        }
        then();
      });
}

Prepared HostAttempt::hold_ports() {
  const JobSpec& spec = launcher_.spec();
  const auto hold = [&](int offset) {
    const int first = spec.rendezvous.start_port;
    return ports_.emplace_back(first != 0 ? first + offset : 0).number();
  };
  Prepared prepared{.attempt = plan_.attempt};
  if (tasks_.contains(0)) {
    const int fixed = spec.rendezvous.master_port;
    prepared.master_port = fixed != 0
                               ? ports_.emplace_back(fixed).number()
                               : hold(std::max(task_count(spec), tasks_.rbegin()->first + 1));
  }
  for (const auto& task : plan_.tasks) prepared.ports.push_back(hold(task.id));
  return prepared;
}

void HostAttempt::obey(Start& order) {
  gang_ = std::move(order.gang);
  if (std::ranges::any_of(plan_.tasks,
                          [](const Task& task) { return task.resources.memory_is_limit; })) {
    memory_watch_.emplace(loop_, running_);
  }
  environment_.emplace(launcher_.spec(), plan_.run, plan_.host, plan_.tasks, gang_,
                       launcher_.user_variables());
  for (auto& [id, task] : tasks_) {
    auto variables = environment_->at_startup(task.task());
    auto group = std::ranges::find(groups_, variables, &Group::at_startup);
    if (group == groups_.end()) {
      group = groups_.emplace(group, loop_, std::move(variables),
                              launcher_.reason_for_cold_start(plan_.run.program));
    }
    group->waiting.push_back(&task);
  }
  for (auto& group : groups_) start_next(group);
}

void HostAttempt::try_starting(const std::function<void()>& step) {
  try {
    step();
  } catch (const std::exception& error) {
    uplink_.tell(SetupFailed{plan_.attempt, error.what()});
  }
}

// A few at a time, so that exits, output and a stop are all seen while a large gang starts.
void HostAttempt::start_next(Group& group) {
  if (group.waiting.empty()) return;
  try_starting([&] {
    if (!group.cold_reason) {
      launcher_.fork(plan_.run.program, group.at_startup,
                     std::min(group.waiting.size(), WarmInterpreter::largest_batch),
                     lifetime_.guard([this, &group](ForkResult result) {
                       on_forked(group, std::move(result));
                     }));
      return;
    }
    TaskProcess& task = *group.waiting.front();
    group.waiting.pop_front();
    task.start_cold(launcher_.command(plan_.run.program, group.at_startup), identity(task.task()),
                    *group.cold_reason);
    on_started(task);
    group.turn.after({}, [this, &group] { start_next(group); });
  });
}

void HostAttempt::on_forked(Group& group, ForkResult result) {
  if (result.tasks.empty()) group.cold_reason = result.reason;
  try_starting([&] {
    for (auto& forked : result.tasks) {
      if (group.waiting.empty()) break;
      // One that was killed and reaped before its pid was known is simply forked again.
      if (kill(forked.pid, 0) != 0) continue;
      TaskProcess& task = *group.waiting.front();
      group.waiting.pop_front();
      task.start_warm(std::move(forked), identity(task.task()), result);
      on_started(task);
    }
    start_next(group);
  });
}

os::Environment HostAttempt::identity(const Task& task) {
  auto variables = environment_.value().identity(task);
  // The kernel runs no program with a variable over 128 KiB. The start-up hook sets this one from
  // the file, in a task that imports TensorFlow.
  constexpr size_t longest_value = 131'000;
  if (variables.at("TF_CONFIG").size() > longest_value) {
    const int file = long_variables_.emplace_back(os::make_shared_memory("TF_CONFIG", 0)).get();
    os::write_all(file, variables.extract("TF_CONFIG").mapped());
    variables.erase("DISTRIBUTED_CONFIG");
    variables["TF_CONFIG_FILE"] = fmt::format("/proc/{}/fd/{}", getpid(), file);
  }
  if (plan_.run.program.kind != ProgramKind::executable) {
    variables["OARLOCK_STACK_FILE"] = stacks_.make_file(task);
  }
  variables.insert({{"OARLOCK_AGENT", server_.address()},
                    {"OARLOCK_ATTEMPT", std::to_string(plan_.attempt)},
                    {"OARLOCK_TASK_ID", std::to_string(task.id)}});
  return variables;
}

void HostAttempt::on_started(TaskProcess& task) { running_[task.pid()] = &task; }

void HostAttempt::on_reaped(const os::Reaped& end) {
  terminated_.erase(end.pid);
  const auto entry = running_.extract(end.pid);
  if (entry.empty()) return;
  server_.drain(*entry.mapped());
  server_.on_task_ended(*entry.mapped());
  const bool failed = end.signal != 0 || end.code != 0;
  entry.mapped()->on_exit(end, failed && os::out_of_memory_kills() > earlier_memory_kills_);
}

void HostAttempt::obey(const Stop& order) {
  stop_signal_ = order.force ? SIGKILL : SIGTERM;
  server_.stops().release();
  const std::set<int> spared_ids(order.spared.begin(), order.spared.end());
  clearing_ = spared_ids.empty();
  for (auto& group : groups_) {
    std::erase_if(group.waiting,
                  [&](const TaskProcess* task) { return !spared_ids.contains(task->task().id); });
  }
  std::set<pid_t> spared;
  // The tasks go first, and by pid: one that has just been forked has no session of its own yet.
  for (const auto& [pid, task] : running_) {
    if (spared_ids.contains(task->task().id)) {
      spared.insert(pid);
    } else if (order.force || terminated_.insert(pid).second) {
      task->on_signalled(stop_signal_);
      os::deliver(pid, stop_signal_);
    }
  }
  signal_descendants(stop_signal_, std::move(spared));
}

bool HostAttempt::signal_descendants(int signal, std::set<pid_t> spared) {
  spared.merge(launcher_.interpreter_pids());
  spared.merge(checkpoint::UrlStore::helper_pids());
  bool any = false;
  for (const auto& process : os::descendants(spared)) {
    // One that sudo started is beyond reach, and waiting for it would never end.
    any |= kill(process.pid, 0) == 0;
    if (signal == SIGKILL || terminated_.insert(process.pid).second) {
      os::deliver(process.pid, signal);
    }
  }
  return any;
}

std::optional<Cleared> HostAttempt::try_clear() {
  // Signalling again catches whatever was forked after the first look.
  if (!clearing_ || !running_.empty() || signal_descendants(stop_signal_, {})) return std::nullopt;
  for (auto& [id, task] : tasks_) {
    server_.drain(task);
    task.drain_output();
  }
  if (!saves_.finish_writing() || writes_.busy()) return std::nullopt;
  return Cleared{plan_.attempt, saves_.held()};
}

void HostAttempt::on_window_open() {
  server_.on_window_open();
  for (auto& [id, task] : tasks_) task.resume_output();
}

}  // namespace oarlock::agent

#include "agent/stack_taker.hpp"

#include <unistd.h>

#include <csignal>

#include "frameworks/stacks.hpp"
#include "os/inspection.hpp"
#include "os/process_tree.hpp"

namespace oarlock::agent {
namespace {

// The start-up hook registers both. Reading the frames of a thread that is running can crash
// Python, so a busy task is asked for its main thread's alone, with a signal that does nothing
// if the task has just called exec.
constexpr int own_thread_signal = SIGURG;
constexpr int all_threads_signal = 55;

constexpr Seconds longest_dump{3};
constexpr Seconds dump_check_interval{0.01};
constexpr size_t most_dump_bytes = size_t{256} << 10;
constexpr size_t most_listed_processes = 10;

std::string kernels_view(const os::ProcessLook& process) {
  const std::string doing = process.stopped || process.traced ? "stopped"
                            : process.busy                    ? "running"
                            : process.sleeps_in.empty()       ? "asleep"
                                                              : "asleep in " + process.sleeps_in;
  return fmt::format("  process {}: {}\n", process.name, doing);
}

}  // namespace

std::string StackTaker::make_file(const Task& task) {
  const os::Fd& file = files_[task.id] = os::make_shared_memory("oarlock-stack", 0);
  return fmt::format("/proc/{}/fd/{}", getpid(), file.get());
}

void StackTaker::take(const TakeStacks& request,
                      const std::unordered_map<pid_t, TaskProcess*>& running, const Waits& waits) {
  request_ = request;
  asked_.clear();
  std::map<pid_t, std::vector<os::ProcessLook>> trees;
  for (const auto& process : os::descendants({})) {
    if (running.contains(process.root)) trees[process.root].push_back(os::look_at(process.pid));
  }
  for (const auto& [pid, tree] : trees) {
    Asked asked{.task = running.at(pid)->task().id, .pid = pid, .busy = tree[0].busy};
    for (const auto& process :
         std::span(tree).first(std::min(tree.size(), most_listed_processes))) {
      asked.stack.main_thread += kernels_view(process);
    }
    const auto any = [&tree = tree](bool os::ProcessLook::* fact) {
      return std::ranges::any_of(tree, fact);
    };
    asked.stack.activity = any(&os::ProcessLook::busy) ? Activity::running : Activity::waiting;
    if (waits.waiting.contains(asked.task)) asked.known = Activity::in_collective;
    if (!uplink_.window_is_open()) asked.known = Activity::blocked;
    if (any(&os::ProcessLook::stopped)) asked.known = Activity::stopped;
    if (any(&os::ProcessLook::traced)) asked.known = Activity::in_debugger;
    if (!tree[0].stopped && !tree[0].traced && ask_python(asked)) {
      asked_.push_back(std::move(asked));
    } else {
      answer(asked);
    }
  }
  deadline_ = loop_.now() + longest_dump;
  collect();
}

bool StackTaker::ask_python(Asked& asked) const {
  const auto file = files_.find(asked.task);
  asked.signal = request_.all_threads && !asked.busy ? all_threads_signal : own_thread_signal;
  // Had the program closed the file, its number might now be one of the program's own.
  if (file == files_.end() || !os::has_open(asked.pid, file->second.get()) ||
      !os::catches(asked.pid, asked.signal)) {
    return false;
  }
  os::resize_file(file->second.get(), 0);
  os::signal_main_thread(asked.pid, asked.signal);
  return true;
}

// No event marks the end of a signal handler.
void StackTaker::collect() {
  const bool late = loop_.now() >= deadline_;
  std::erase_if(asked_, [&](Asked asked) {
    const int file = files_.at(asked.task).get();
    if (!late && (os::file_size(file) == 0 || os::is_handling(asked.pid, asked.signal))) {
      return false;
    }
    std::string dump(std::min<size_t>(os::file_size(file), most_dump_bytes), 0);
    dump.resize(std::max<ssize_t>(0, pread(file, dump.data(), dump.size(), 0)));
    Stack stack = frameworks::read_python_stack(dump, asked.busy, code_folder_);
    if (!stack.main_thread.empty()) asked.stack = std::move(stack);
    answer(asked);
    return true;
  });
  if (!asked_.empty()) timer_.after(dump_check_interval, [this] { collect(); });
}

void StackTaker::answer(Asked& asked) {
  asked.stack.activity = asked.known.value_or(asked.stack.activity);
  uplink_.tell(StackTaken{request_.attempt, asked.task, request_.request, std::move(asked.stack)});
}

}  // namespace oarlock::agent

#include "os/process.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <memory>
#include <sstream>
#include <stdexcept>

namespace oarlock::os {
namespace {

// Programs that use select() break above 1,024 descriptors, so children get the old limit back.
std::optional<rlimit> original_file_limit;

// A child normally gets a copy of every descriptor, only to close it at exec, which makes starting
// N tasks cost N squared. A supervisor passes a child's streams through these low numbers, and the
// child copies only the start of the table.
std::array<Fd, 3> low_streams;
Fd placeholder;
constexpr unsigned close_range_unshare = 2;
// Above every descriptor that this process inherited, since children inherit those too.
unsigned first_private_descriptor = ~0U;

class AllSignalsBlocked {
 public:
  AllSignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  AllSignalsBlocked(const AllSignalsBlocked&) = delete;
  AllSignalsBlocked& operator=(const AllSignalsBlocked&) = delete;
  ~AllSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

void unblock_all_signals() {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const auto& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

struct Launch {
  const Command& command;
  std::vector<char*> arguments;
  std::vector<char*> environment;
  std::array<int, 3> streams{command.input, command.output, command.errors};
  pid_t parent = getpid();
  int error = 0;
};

bool redirect(int from, int to) {
  if (from < 0) from = open("/dev/null", O_RDWR | O_CLOEXEC);
  return from == to || dup2(from, to) == to;
}

// Runs in the parent's memory while the parent is suspended: system calls only. posix_spawn
// cannot set a parent-death signal, and fork would copy page tables for every task.
int become_child(void* argument) {
  auto& launch = *static_cast<Launch*>(argument);
  const Command& command = launch.command;
  command.own_session ? setsid() : setpgid(0, 0);
  if (command.dies_with_parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launch.parent) return 127;
  }
  for (int number = 1; number < NSIG; ++number) {
    signal(number, number == command.ignored_signal ? SIG_IGN : SIG_DFL);
  }
  unblock_all_signals();
  const unsigned first_unwanted =
      std::max(first_private_descriptor, static_cast<unsigned>(command.passed + 1));
  // Kernels before 5.9 can only copy the whole table.
  const bool has_own_table =
      syscall(SYS_close_range, first_unwanted, ~0U, close_range_unshare) == 0 ||
      unshare(CLONE_FILES) == 0;
  const bool ready = has_own_table && redirect(launch.streams[0], 0) &&
                     redirect(launch.streams[1], 1) && redirect(launch.streams[2], 2) &&
                     (command.passed < 0 || fcntl(command.passed, F_SETFD, 0) == 0) &&
                     (command.folder.empty() || chdir(command.folder.c_str()) == 0);
  if (original_file_limit) setrlimit(RLIMIT_NOFILE, &*original_file_limit);
  if (ready) execve(launch.arguments[0], launch.arguments.data(), launch.environment.data());
  launch.error = errno;
  return 127;
}

std::optional<Reaped> reap(pid_t which, int options) {
  int status = 0;
  rusage usage{};
  const pid_t pid = retry([&] { return wait4(which, &status, options, &usage); });
  if (pid <= 0) return std::nullopt;
  const auto length = [](timeval time) {
    return std::chrono::seconds(time.tv_sec) + std::chrono::microseconds(time.tv_usec);
  };
  return Reaped{.pid = pid,
                .code = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
                .peak_memory = static_cast<uint64_t>(usage.ru_maxrss) * 1024,
                .cpu_time = length(usage.ru_utime) + length(usage.ru_stime)};
}

bool is_executable(const fs::path& path) {
  return access(path.c_str(), X_OK) == 0 && fs::is_regular_file(path);
}

}  // namespace

pid_t spawn(const Command& command) {
  Launch launch{command, c_strings(command.arguments), c_strings(command.environment)};
  // Not on this stack, where AddressSanitizer would go on guarding frames that never returned.
  const auto stack = std::make_unique_for_overwrite<std::array<std::max_align_t, 4096>>();
  for (size_t index = 0; index < low_streams.size(); ++index) {
    int& stream = launch.streams[index];
    if (low_streams[index] && stream > STDERR_FILENO) {
      stream = dup3(stream, low_streams[index].get(), O_CLOEXEC);
    }
  }
  const AllSignalsBlocked blocked;
  const pid_t pid = clone(become_child, stack->data() + stack->size(),
                          CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, &launch);
  if (pid < 0) launch.error = errno;
  // A pipe would not end while its copy was still there.
  // Only those that this call used, since another thread may be starting a child with the rest.
  for (size_t index = 0; index < low_streams.size(); ++index) {
    const int low = low_streams[index].get();
    if (low >= 0 && launch.streams[index] == low) dup3(placeholder.get(), low, O_CLOEXEC);
  }
  if (pid > 0 && launch.error == 0) return pid;
  if (pid > 0) wait_for(pid);
  errno = launch.error;
  throw_errno("cannot run " + command.arguments[0]);
}

void become(const std::vector<std::string>& arguments) {
  execv(arguments[0].c_str(), c_strings(arguments).data());
  throw_errno("cannot run " + arguments[0]);
}

std::optional<Reaped> reap_any() { return reap(-1, WNOHANG); }

Reaped wait_for(pid_t pid) {
  const auto reaped = reap(pid, 0);
  if (!reaped) throw_errno("cannot wait for a process");
  return *reaped;
}

bool has_children() {
  siginfo_t info{};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

std::string output_of(Command command) {
  Pipe pipe = make_pipe();
  command.output = pipe.write.get();
  const pid_t pid = spawn(command);
  pipe.write.reset();
  std::string output = read_to_end(pipe.read.get());
  const Reaped end = wait_for(pid);
  if (end.code != 0 || end.signal != 0) throw std::runtime_error(command.arguments[0] + " failed");
  return output;
}

std::optional<fs::path> find_program(const std::string& name, const std::string& search_path) {
  if (name.find('/') != name.npos) {
    return is_executable(name) ? std::optional(fs::absolute(name)) : std::nullopt;
  }
  std::istringstream folders(search_path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (is_executable(fs::path(folder) / name)) return fs::absolute(fs::path(folder) / name);
  }
  return std::nullopt;
}

fs::path own_program() {
  // Read once: after an upgrade replaces the file, the link's text ends in " (deleted)".
  static const fs::path path = fs::read_symlink("/proc/self/exe");
  return path;
}

void adopt_orphans() {
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("cannot adopt orphaned processes");
}

void become_supervisor() {
  adopt_orphans();
  unblock_all_signals();
  signal(SIGCHLD, SIG_DFL);
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  original_file_limit = limit;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  placeholder = open_file("/dev/null", O_RDONLY);
  for (auto& low : low_streams) low = Fd::duplicate(placeholder.get());
  first_private_descriptor = std::ranges::max(open_descriptors()) + 1;
}

std::string inherited_conditions() {
  std::string text = std::to_string(getpriority(PRIO_PROCESS, 0)) + " " +
                     std::to_string(sched_getscheduler(0)) + " " +
                     std::to_string(original_file_limit.value_or(rlimit{}).rlim_cur);
  for (const char* file : {"limits", "cgroup", "oom_score_adj", "personality", "attr/current"}) {
    text += try_read_file(fs::path("/proc/self") / file).value_or("");
  }
  std::istringstream status(read_file("/proc/self/status"));
  for (std::string line; std::getline(status, line);) {
    for (const char* label : {"Umask", "Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp",
                              "THP", "Cpus_allowed", "Mems_allowed"}) {
      if (line.starts_with(label)) text += line;
    }
  }
  std::vector<fs::path> places{"/proc/self/root", "/proc/self/cwd", "/proc/self/exe"};
  std::ranges::copy(fs::directory_iterator("/proc/self/ns"), std::back_inserter(places));
  for (const auto& place : places) {
    struct stat found{};
    stat(place.c_str(), &found);
    text += " " + std::to_string(found.st_dev) + ":" + std::to_string(found.st_ino);
  }
  return text;
}

std::vector<int> stop_signals() {
  std::vector<int> signals{SIGINT, SIGTERM, SIGUSR1, SIGQUIT};
  struct sigaction hangup{};
  if (sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN) {
    signals.push_back(SIGHUP);
  }
  return signals;
}

bool is_preemption(int signal) { return signal == SIGTERM || signal == SIGUSR1; }

std::jthread start_thread(std::function<void()> body) {
  const AllSignalsBlocked blocked;
  return std::jthread(std::move(body));
}

}  // namespace oarlock::os

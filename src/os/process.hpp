#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "os/environment.hpp"
#include "os/files.hpp"

namespace oarlock::os {

/// A child in a session of its own, with default signal handling and this process's original
/// limit on open files.
struct Command {
  /// The first is the path of the program.
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  /// Empty for the current one.
  std::string folder;
  /// Standard streams; /dev/null where negative.
  int input = -1;
  int output = -1;
  int errors = -1;
  /// A descriptor that the child keeps under the same number.
  int passed = -1;
  /// The kernel ties this to the calling *thread*, so spawn from one that lasts.
  bool dies_with_parent = true;
  /// If not, it has only a process group of its own.
  bool own_session = true;
  /// A signal that it starts by ignoring; zero for none.
  int ignored_signal = 0;
};

/// Throws if the program cannot be executed.
pid_t spawn(const Command& command);

/// Replaces this process.
[[noreturn]] void become(const std::vector<std::string>& arguments);

struct Reaped {
  pid_t pid = 0;
  int code = 0;
  /// Zero if the process exited.
  int signal = 0;
  uint64_t peak_memory = 0;
  std::chrono::duration<double> cpu_time{};
};

/// Any child that has ended, without waiting.
std::optional<Reaped> reap_any();
Reaped wait_for(pid_t pid);
bool has_children();

/// Runs a command to its end, and returns its standard output. Throws if it fails.
std::string output_of(Command command);

/// Looks a bare name up in `search_path`, as a shell would.
std::optional<fs::path> find_program(const std::string& name, const std::string& search_path);
fs::path own_program();

/// Makes this process the parent of its descendants whose own parent has ended.
void adopt_orphans();

/// Prepares this process to supervise others: it adopts orphans, receives signals whatever its
/// parent blocked, survives a closed pipe, and may open as many files as the system allows.
void become_supervisor();

/// What a child would inherit besides variables and descriptors, as text: limits, identity,
/// namespaces, control groups and the like.
std::string inherited_conditions();

/// The signals that ask a job to stop. Under nohup, SIGHUP is not among them.
std::vector<int> stop_signals();
/// Those of them with which a scheduler takes the machine back.
bool is_preemption(int signal);

/// A thread that receives no signal, so that all of them reach the one that waits for them.
std::jthread start_thread(std::function<void()> body);

}  // namespace oarlock::os

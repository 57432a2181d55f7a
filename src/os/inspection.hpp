#pragma once

#include <sys/types.h>

#include <string>

// What /proc tells of another process. One that has gone looks like one that does nothing.
namespace oarlock::os {

struct ProcessLook {
  std::string name;
  /// By a signal such as SIGSTOP.
  bool stopped = false;
  /// By a debugger.
  bool traced = false;
  /// Whether any of its threads has work to do.
  bool busy = false;
  /// The kernel's function in which its main thread sleeps; empty if that is not known.
  std::string sleeps_in;
};

ProcessLook look_at(pid_t pid);
/// Whether its main thread is running, or waiting only for a core.
bool is_runnable(pid_t pid);

/// Whether it has the shared memory open that `fd` is here.
bool has_open(pid_t pid, int fd);
bool catches(pid_t pid, int signal);
void signal_main_thread(pid_t pid, int signal);
/// Whether its main thread has yet to take the signal, or is in the handler.
bool is_handling(pid_t pid, int signal);

}  // namespace oarlock::os

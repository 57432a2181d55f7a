#pragma once

#include <list>

#include "engines/gpu_assignment.hpp"
#include "link/loop.hpp"
#include "os/files.hpp"

namespace oarlock::engines {

/// One job's claim on the machine, as the other jobs see it.
struct Ticket {
  int64_t serial = 0;
  std::string job;
  int owner_pid = 0;
  double cpus = 0;
  uint64_t memory = 0;
  bool granted = false;
  /// The share that it holds of each GPU.
  std::map<std::string, double> gpus;
  OARLOCK_FIELDS(serial, job, owner_pid, cpus, memory, granted, gpus)
};

/// A place in the line of this user's jobs on this machine: first come, first served, and all or
/// nothing. The line is a folder of tickets, changed under a lock. Beside each ticket is a FIFO
/// that its job holds open, so the kernel itself tells the others when that job has gone.
class LocalQueue {
 public:
  struct Callbacks {
    std::function<void(std::vector<Slot>)> granted;
    std::function<void(const std::string&)> notice;
    std::function<void(const std::string&)> refused;
  };

  LocalQueue(link::Loop& loop, const JobRecord& job, fs::path folder, Callbacks callbacks);
  LocalQueue(const LocalQueue&) = delete;
  LocalQueue& operator=(const LocalQueue&) = delete;
  ~LocalQueue();

  static bool is_needed(const JobSpec& spec);

 private:
  struct Other {
    Ticket ticket;
    os::Fd bell;
  };

  void consider();
  std::optional<std::vector<Slot>> try_to_fit(std::vector<Other> others);
  void wait_for(std::vector<Other> others, const std::string& reason);
  std::vector<Other> read_others() const;
  void publish();
  void withdraw();
  bool is_own(const Ticket& other) const;
  fs::path file(int64_t serial, const char* extension) const;

  link::Loop& loop_;
  const JobSpec& spec_;
  fs::path folder_;
  Callbacks callbacks_;
  Ticket ticket_;
  os::Fd bell_;
  std::list<link::Watch> awaited_;
  std::string last_reason_;
  link::Timer turn_;
  link::Timer timeout_;
};

}  // namespace oarlock::engines

#pragma once

#include "agent/launcher.hpp"
#include "agent/memory_watch.hpp"
#include "agent/stack_taker.hpp"
#include "agent/task_server.hpp"
#include "os/held_port.hpp"

namespace oarlock::agent {

/// This host's part of one attempt, from holding ports until the last process is gone.
class HostAttempt {
 public:
  /// Holds the ports, and tells the controller once it is ready. Throws if it cannot.
  HostAttempt(link::Loop& loop, Uplink& uplink, Launcher& launcher, SaveBuffers& buffers,
              Depot& depot, Prepare plan, const link::Handler& on_written);

  int number() const { return plan_.attempt; }
  void obey(Start& order);
  void obey(const Stop& order);
  void obey(const TrainingOver& /*order*/) { server_.stops().stop_evaluators(); }
  void obey(const CountCalls& order) {
    uplink_.tell(CallsCounted{order.attempt, order.request, server_.stops().count_calls()});
  }
  void obey(const StopAt& order) { server_.stops().stop_at(order.call); }
  void obey(const TakeStacks& order) { stacks_.take(order, running_, server_.groups().waits()); }
  void obey(const CheckpointGiven& given) { loads_.obey(given); }
  void obey(const PersistSave& order) { saves_.obey(order); }
  void obey(const SaveReleased& released) { saves_.obey(released); }
  void obey(const AbandonSaves& order) { saves_.obey(order); }
  void on_reaped(const os::Reaped& end);
  void on_window_open();
  /// Something once it has been stopped and nothing of it is left.
  std::optional<Cleared> try_clear();

 private:
  /// Tasks that can be started in the same way.
  struct Group {
    Group(link::Loop& loop, frameworks::Variables variables, std::optional<std::string> reason)
        : at_startup(std::move(variables)), cold_reason(std::move(reason)), turn(loop) {}
    frameworks::Variables at_startup;
    std::deque<TaskProcess*> waiting;
    std::optional<std::string> cold_reason;
    link::Timer turn;
  };

  Prepared hold_ports();
  void fetch_call(const Prepared& prepared);
  void store_results(const Task& task, link::Handler then);
  void start_next(Group& group);
  void on_forked(Group& group, ForkResult result);
  void try_starting(const std::function<void()>& step);
  os::Environment identity(const Task& task);
  void on_started(TaskProcess& task);
  /// Returns whether there was any process to signal.
  bool signal_descendants(int signal, std::set<pid_t> spared);

  link::Loop& loop_;
  Uplink& uplink_;
  Launcher& launcher_;
  Depot& depot_;
  Prepare plan_;
  Gang gang_;
  std::optional<frameworks::HostEnvironment> environment_;
  std::vector<os::HeldPort> ports_;
  std::map<int, TaskProcess> tasks_;
  std::unordered_map<pid_t, TaskProcess*> running_;
  std::list<Group> groups_;
  std::vector<os::Fd> long_variables_;
  /// The attempt is not over until these are.
  link::Errands writes_;
  SaveServer saves_;
  LoadServer loads_;
  TaskServer server_;
  StackTaker stacks_;
  std::optional<MemoryWatch> memory_watch_;
  uint64_t earlier_memory_kills_;
  /// The signal that is being used to stop the attempt; zero while it runs.
  int stop_signal_ = 0;
  /// Whether the stop spares nobody.
  bool clearing_ = false;
  /// TERM goes to each process once, since a second might cut its clean-up short.
  std::set<pid_t> terminated_;
  link::Lifetime lifetime_;
};

}  // namespace oarlock::agent

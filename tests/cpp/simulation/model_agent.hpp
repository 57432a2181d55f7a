#pragma once

#include <deque>
#include <functional>

#include "scenario.hpp"

namespace oarlock::simulation {

class World;

inline std::string host_name(int agent) { return fmt::format("host-{}", agent); }

/// One host as the controller sees it: an agent, its link, and tasks that run the scenario's
/// program.
class ModelAgent {
 public:
  ModelAgent(World& world, int number) : world_(world), number_(number) {}

  bool is_alive() const { return alive_; }
  void receive(const ToAgent& message);
  void die();
  void lose_peer(bool only_servers);

 private:
  /// A task that is `ending` makes no more calls, but its process is still there. One that is
  /// `dead` has yet to be reaped.
  enum class Life : uint8_t { unborn, running, ending, dead, reaped };

  struct Process {
    Task task;
    Life life = Life::unborn;
    std::deque<std::function<void()>> calls;
    std::map<SaveForm, int64_t> saves;
    int64_t reports = 0;
    uint64_t stop_calls = 0;
    bool awaits_decision = false;
    std::optional<Time> asked_at;
    bool serving = false;
    bool save_failed = false;
    bool signalled = false;
  };

  // model_agent.cpp: orders, signals and exits.
  void obey(const Prepare& plan);
  void obey(const Start& start);
  void obey(const Stop& stop);
  void obey(const TrainingOver& over);
  void obey(const CountCalls& count);
  void obey(const StopAt& stop);
  void obey(const TakeStacks& take);
  void obey(const CheckpointGiven& given);
  void obey(const PersistSave& order);
  void obey(const SaveReleased& released);
  void obey(const AbandonSaves& /*order*/) {}
  void write_part(int task, const SaveId& save);
  void terminate(Process& process);
  void end(Process& process, TaskExited exited, Seconds longest_delay);
  void try_clear();
  void tell(AgentNews news);
  void send(control::Event event);
  /// Dropped if the attempt or the host is gone by then.
  void later(Seconds delay, std::function<void()> work);

  // model_task.cpp: the program.
  void write_program(Process& process);
  void go_on(Process& process);
  bool crashes(Process& process);
  void report(Process& process);
  void heed_should_stop(Process& process);
  void save(Process& process, SaveForm form);
  void ask(Process& process, bool only_wait);
  void meet_failed_save(Process& process);
  void raise(Process& process, bool lost_peer);
  void finish(Process& process);

  World& world_;
  int number_;
  bool alive_ = true;
  Time downlink_;
  Time uplink_;
  Time writer_;
  /// -1 between attempts.
  int attempt_ = -1;
  Prepare plan_;
  bool calls_function_ = false;
  bool clearing_ = false;
  bool training_over_ = false;
  /// Nothing while it is undecided.
  std::optional<uint64_t> stop_at_;
  int writes_ = 0;
  std::map<int, Process> processes_;
  int last_request_ = 0;
  std::map<int, int> task_of_request_;
  std::map<int, SaveId> held_;
  /// The parts that are only in memory, with their tasks, oldest first.
  std::vector<std::pair<int, SaveId>> kept_;
};

}  // namespace oarlock::simulation

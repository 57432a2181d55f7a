#pragma once

#include "control/machine/machine.hpp"

namespace oarlock::control {

/// The handling of one event. machine.cpp has the life of a job and its attempts, and
/// task_news.cpp has what follows from each task's fate.
class Transition {
 public:
  Transition(State& state, Time now) : state_(state), attempt_(state.attempt), now_(now) {}

  std::vector<Action> handle(const Event& event);

 private:
  void on(const Begin& begin);
  void on(const Reserved& reserved);
  void on(const ReserveRefused& refused);
  void on(const Heard& heard);
  void on(const HostLost& lost);
  void on(const Cancel& cancel);
  void on(const Tick& tick);

  void hear(int agent, const Prepared& prepared);
  void hear(int agent, const SetupFailed& failed);
  void hear(int agent, const Cleared& cleared);
  void hear(const TaskStarted& started);
  void hear(const TaskServing& serving);
  void hear(const TaskRaised& raised);
  void hear(const TaskExited& exited);

  void begin_attempt();
  void start_tasks(int master_port);
  void mark_gone(int task);
  void note_symptom(Symptom symptom, std::optional<int> task);
  bool counts_as_failure(int task) const;
  bool training_is_over() const;
  void check_progress();
  void announce_servers();
  void end_training();
  void stop_for_failure();
  void stop_attempt(std::optional<size_t> cause, std::vector<int> spared = {});
  void signal_tasks(bool force, std::vector<int> spared = {});
  std::vector<int> evaluators() const;
  void end_attempt_if_clear();
  void end_run(std::optional<Failure> failure);
  void announce(std::string kind, std::string message, bool shown);

  template <class Wanted>
  Wanted* in() const {
    return std::get_if<Wanted>(&state_.phase);
  }
  bool in_attempt() const { return in<Reserving>() == nullptr && in<Ended>() == nullptr; }

  State& state_;
  Attempt& attempt_;
  Time now_;
  std::vector<Action> actions_;
};

}  // namespace oarlock::control

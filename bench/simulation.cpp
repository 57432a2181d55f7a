// Times the controller's decisions for one job: an attempt that reports, saves in shards and
// fails, and a second that loads, does the same and succeeds. Usage: simulation_bench TASKS

#include <csignal>
#include <ctime>

#include "control/machine/machine.hpp"
#include "wire/frame.hpp"

namespace {

using namespace oarlock;
using namespace oarlock::control;

constexpr int tasks_per_host = 8;
constexpr int steps = 3;

class Job {
 public:
  explicit Job(int hosts) : hosts_(hosts), tasks_(hosts * tasks_per_host) {
    state_.job.spec = {.name = "bench", .roles = {{"worker", tasks_}}};
    state_.job.spec.run = {
        .call_folder = "call", .retention = {.last = 1}, .delivery = Delivery::rounds};
  }

  /// Whether it went as planned.
  bool run() {
    handle(Begin{});
    Reserved reserved;
    for (int host = 0; host < hosts_; ++host) {
      reserved.allocations.push_back(
          {host,
           {fmt::format("node{}", host), fmt::format("10.0.{}.{}", host / 256, host % 256)},
           std::vector<Slot>(tasks_per_host)});
    }
    handle(std::move(reserved));
    train(0);
    fail(0);
    train(1);
    finish(1);
    const Outcome& outcome = state_.last_outcome;
    return state_.job.state == JobState::succeeded && outcome.restarts == 1 &&
           rounds_ == 2 * steps && answers_ == (2 * tasks_) + (tasks_ / 2);
  }

 private:
  void handle(Event event) {
    now_ += Seconds(1e-6);
    for (const auto& action : step(state_, std::move(event), now_)) {
      if (const auto* send = std::get_if<Send>(&action)) {
        wire::encode(send->message);
        answers_ += holds_alternative<CheckpointGiven>(send->message) ? 1 : 0;
      }
      if (const auto* send = std::get_if<SendToAll>(&action)) wire::encode(send->message);
      rounds_ += holds_alternative<Round>(action) ? 1 : 0;
    }
    next_deadline(state_);
  }

  template <class News>
  void tell(News news) {
    const int agent = news.task / tasks_per_host;
    handle(Heard{agent, std::move(news)});
  }

  void train(int attempt) {
    for (int host = 0; host < hosts_; ++host) {
      handle(Heard{host, Prepared{attempt, std::vector(tasks_per_host, 40000), 39999}});
    }
    for (int task = 0; task < tasks_; ++task) tell(TaskStarted{attempt, task, task});
    for (int task = 0; task < tasks_; ++task) tell(CheckpointWanted{attempt, task, task});
    for (int index = 1; index <= steps; ++index) {
      for (int task = 0; task < tasks_; ++task) {
        handle(Reported{attempt, task, {{now_, index, {{"loss", 0.5}}}}});
      }
    }
  }

  void clear(const SaveId& held) {
    for (int host = 0; host < hosts_; ++host) {
      const size_t parts = state_.placement.hosts[host].tasks.size();
      handle(Heard{host, Cleared{held.attempt, std::vector(parts, held)}});
    }
  }

  void commit(const SaveId& save) {
    for (int task = 0; task < tasks_; ++task) {
      tell(PartWritten{save.attempt, task, save, {{{"shard", 1024, "0123456789abcdef"}}}});
    }
    handle(CommitEnded{save, {fmt::format("checkpoints/{}", save.attempt)}});
  }

  void fail(int attempt) {
    const SaveId save{attempt, SaveForm::shards, 0, 1};
    for (int task = 0; task < tasks_; ++task) tell(SaveMade{attempt, task, save});
    commit(save);
    for (int task = 1; task < tasks_; ++task) {
      tell(TaskRaised{attempt, task, "RuntimeError", "Connection closed by peer", true});
    }
    tell(TaskExited{attempt, 0, {.signal = SIGKILL}});
    for (int task = 1; task < tasks_; ++task) tell(TaskExited{attempt, task, {.code = 1}});
    clear(save);
  }

  // Half of the ranks wait for the save while the others return, which is the costliest mixture.
  void finish(int attempt) {
    const SaveId save{attempt, SaveForm::shards, 0, 1};
    for (int task = 0; task < tasks_; ++task) {
      tell(SaveMade{attempt, task, save});
      task % 2 == 0 ? tell(TaskReturned{attempt, task})
                    : tell(CheckpointWanted{attempt, task, tasks_ + task, true});
    }
    commit(save);
    for (int task = 1; task < tasks_; task += 2) tell(TaskReturned{attempt, task});
    for (int task = 0; task < tasks_; ++task) tell(TaskExited{attempt, task});
    clear(save);
  }

  int hosts_;
  int tasks_;
  State state_;
  Time now_;
  int rounds_ = 0;
  int answers_ = 0;
};

}  // namespace

int main(int count, char** arguments) try {
  const int hosts = parse_count(count == 2 ? arguments[1] : "", tasks_per_host, max_tasks_per_job) /
                    tasks_per_host;
  // Processor time, which other programs on the machine do not add to.
  const std::clock_t start = std::clock();
  if (!Job(hosts).run()) throw std::runtime_error("the job did not go as planned");
  fmt::print("{{\"tasks\": {}, \"hosts\": {}, \"seconds\": {}}}\n", hosts * tasks_per_host, hosts,
             static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
} catch (const std::exception& error) {
  fmt::print(stderr, "simulation_bench TASKS: {}\n", error.what());
  return 1;
}

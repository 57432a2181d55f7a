#pragma once

#include <memory>
#include <stop_token>

#include "checkpoint/store.hpp"
#include "model/messages.hpp"
#include "os/files.hpp"

namespace oarlock::agent {

/// How a host reaches the files of a run. Calls that take a stop token block, and are made off the
/// loop.
class Depot {
 public:
  virtual ~Depot() = default;

  /// Whether every path of the controller's is this host's too.
  virtual bool is_controllers_machine() const = 0;
  /// Whether this host can write to the run's folder of checkpoints. Any thread may ask.
  virtual bool shares_checkpoints(const RunSpec& run, const std::stop_token& stop) = 0;
  /// The run's checkpoints, or the one that it was given, by way of the controller.
  virtual std::unique_ptr<checkpoint::Store> open_link(const RunSpec& run, int attempt, bool given,
                                                       const std::stop_token& stop) = 0;
  /// For checkpoints on their way between this host and a store.
  virtual fs::path scratch(const RunSpec& run) = 0;

  /// The folder here that holds a run's function.
  virtual fs::path fetch_call(const RunSpec& run, const std::stop_token& stop) = 0;
  /// Where a dataset's files lie here, until the next run. Called from one thread.
  virtual fs::path fetch_dataset(const RunSpec& run, const std::string& name,
                                 const std::stop_token& stop) = 0;
  /// Sends what a task has left in that folder.
  virtual void store_results(int attempt, const std::string& task, const std::stop_token& stop) = 0;
};

/// For a host that is the controller's own machine.
std::unique_ptr<Depot> make_local_depot();

}  // namespace oarlock::agent

#pragma once

#include <memory>
#include <stop_token>

#include "model/messages.hpp"
#include "os/files.hpp"

namespace oarlock::agent {

/// How a host reaches the files of a run. Calls that take a stop token block, and are made off the
/// loop.
class Depot {
 public:
  virtual ~Depot() = default;

  /// Where this host's tasks put the folders of a save.
  virtual fs::path staging(const RunSpec& run, const SaveId& save) const = 0;
  /// Both return once the part is on the job's disk.
  virtual FileEntry store_image(const RunSpec& run, const SaveId& save, int task,
                                std::string_view image, const std::stop_token& stop) = 0;
  virtual std::vector<FileEntry> store_folder(const RunSpec& run, const SaveId& save, int task,
                                              const std::stop_token& stop) = 0;

  /// A folder here that holds the checkpoint, or at least one task's part. It lasts until
  /// `reader` fetches another. Called from one thread.
  virtual fs::path fetch(const CheckpointRef& checkpoint, std::optional<int> part, int reader,
                         const std::stop_token& stop) = 0;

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

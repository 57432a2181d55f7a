#pragma once

#include "agent/depot.hpp"
#include "wire/task_messages.hpp"

namespace oarlock::agent {

/// Brings the files of checkpoints that this host cannot see into its scratch folder. It blocks,
/// and is used by one thread.
class PartFetcher {
 public:
  PartFetcher(Depot& depot, RunSpec run, int attempt)
      : depot_(depot), run_(std::move(run)), attempt_(attempt) {}

  /// A folder here with the manifest and one rank's file or, with no `part`, with the index or all
  /// the files of the folder form. It lasts until `reader` fetches from another checkpoint.
  fs::path fetch(const wire::FetchPart& request, int reader, const std::stop_token& stop);

 private:
  bool is_visible(const CheckpointRef& checkpoint);
  fs::path folder_for(const CheckpointRef& checkpoint, int reader);

  Depot& depot_;
  RunSpec run_;
  int attempt_;
  std::string last_visible_;
  std::unique_ptr<checkpoint::Store> url_;
  std::map<int, fs::path> last_read_;
};

}  // namespace oarlock::agent

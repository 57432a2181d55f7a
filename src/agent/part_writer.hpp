#pragma once

#include <deque>

#include "agent/depot.hpp"
#include "agent/uplink.hpp"
#include "checkpoint/retry.hpp"
#include "link/errands.hpp"
#include "os/memory.hpp"

namespace oarlock::agent {

/// Puts this host's parts of one attempt's saves into the run's store: straight to a URL or to a
/// disk that it shares, and otherwise over the link. Each task's parts are written in order, and
/// several tasks' at once. Each thread owns one store, and reads only the image that it is given.
class PartWriter {
 public:
  using Written = std::function<void(PartWritten)>;
  using Made = std::function<void(const fs::path&, const std::optional<std::string>& failure)>;

  /// `on_idle` may destroy this.
  PartWriter(link::Loop& loop, Uplink& uplink, Depot& depot, const Prepare& plan,
             const link::Handler& on_idle);
  PartWriter(const PartWriter&) = delete;
  PartWriter& operator=(const PartWriter&) = delete;
  ~PartWriter() { abandon(); }

  /// Makes the folder in which a task writes its own files.
  void make_folder(const SaveId& save, int task, Made then);
  void write_folder(const SaveId& save, int task, Written then);
  void write_image(const SaveId& save, int task, std::shared_ptr<os::Mapping> memory, size_t size,
                   Written then);
  /// Removes what a task wrote into a folder that is not in the store.
  void drop_folder(const SaveId& save, int task);

  bool busy() const;
  /// Makes whatever waits for remote storage or the link fail.
  void abandon() { stop_.request_stop(); }

 private:
  struct Lane {
    Lane(link::Loop& loop, link::Handler on_idle) : work(loop, std::move(on_idle)) {}
    std::unique_ptr<checkpoint::Store> store;
    link::Errands work;
  };

  Lane& lane_of(int task);
  void write(const SaveId& save, int task, std::function<WrittenPart(checkpoint::Store&)> work,
             Written then);
  // These block.
  bool writes_in_place() const;
  fs::path staging(const SaveId& save, int task) const;
  void open_store(Lane& lane) const;

  Depot& depot_;
  const RunSpec run_;
  const int attempt_;
  std::vector<int> tasks_;
  std::stop_source stop_;
  link::Lifetime lifetime_;
  checkpoint::Retries retries_;
  link::Errands folders_;
  std::deque<Lane> lanes_;
};

}  // namespace oarlock::agent

#pragma once

#include <set>

#include "link/errands.hpp"
#include "package/storage.hpp"

namespace oarlock::control {

/// Keeps a copy of a run's checkpoints in remote storage. It never holds the training up: the
/// newest goes first, and one that is pruned before its turn is not sent. Its thread owns the
/// storage.
class Mirror {
 public:
  using Notify = std::function<void(const std::string&)>;

  Mirror(link::Loop& loop, Time running_since, Notify notify)
      : running_since_(running_since),
        notify_(std::move(notify)),
        transfers_(loop, [this] { next(); }) {}
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;
  ~Mirror() { abandon(); }

  void add(const fs::path& checkpoint, const std::string& url);
  void on_pruned(const fs::path& checkpoint);
  /// Tries once more whatever has failed. Calls back with what kept a checkpoint from the mirror,
  /// if anything did.
  void finish(std::function<void(std::optional<std::string>)> then);
  void abandon() const { storage_.interrupt(); }

 private:
  void next();
  void on_uploaded(const fs::path& checkpoint, const std::optional<std::string>& failure);

  Time running_since_;
  Notify notify_;
  package::Storage storage_;
  /// Where each checkpoint that has not been pruned belongs. Paths sort by run, then by number.
  std::map<fs::path, std::string> urls_;
  std::set<fs::path> waiting_;
  /// Those of which nothing can be in the mirror.
  std::set<fs::path> unsent_;
  std::set<fs::path> failed_;
  /// Removed from the mirror only once a newer one is there.
  std::map<fs::path, std::string> pruned_;
  fs::path newest_uploaded_;
  std::optional<std::string> last_failure_;
  std::function<void(std::optional<std::string>)> finished_;
  link::Errands transfers_;
};

}  // namespace oarlock::control

#pragma once

#include <set>

#include "checkpoint/replicator.hpp"
#include "checkpoint/url_store.hpp"
#include "link/errands.hpp"

namespace oarlock::control {

/// Decides what the replicator does next, and when. It never holds the training up: the newest goes
/// first, and one that is pruned before its turn is not sent. Its thread owns the replicator.
class Mirror {
 public:
  using Notify = std::function<void(const std::string&)>;
  using Finished = std::function<void(const std::optional<std::string>& failure)>;

  Mirror(link::Loop& loop, std::string controller, std::stop_token stop, Notify notify,
         link::Handler on_upload_ended);

  /// An earlier controller may have ended before these were in the mirror.
  void add_earlier(const Choice& choice, const std::string& url);
  void add(const fs::path& checkpoint, const std::string& url);
  void on_pruned(const fs::path& checkpoint);
  /// Sends all that is left, with a few more tries if that fails.
  void finish(Finished then);

 private:
  struct Entry {
    std::string url;
    Time since;
    /// Whether anything of it can be in the mirror.
    bool may_be_there = false;
  };

  void next();
  void upload(const fs::path& checkpoint);
  void on_failure(const std::string& failure);
  void review_lag();
  /// For the thread alone.
  checkpoint::Replicator& replicator_for(const std::string& url, const Lineage& known);

  link::Loop& loop_;
  std::string controller_;
  std::stop_token stop_;
  Notify notify_;
  link::Handler on_upload_ended_;
  Lineage known_;
  /// Each checkpoint that has not been pruned. Paths sort by run, then by number.
  std::map<fs::path, Entry> entries_;
  std::set<fs::path> waiting_;
  /// With their URLs. Each is removed from the mirror only once a newer one is there.
  std::map<fs::path, std::string> pruned_;
  fs::path newest_uploaded_;
  int failures_ = 0;
  std::optional<std::string> last_failure_;
  bool has_warned_ = false;
  Finished finished_;
  link::Timer pause_;
  link::Timer lag_;
  std::optional<checkpoint::UrlStore> store_;
  std::optional<checkpoint::Replicator> replicator_;
  link::Errands transfers_;
};

}  // namespace oarlock::control

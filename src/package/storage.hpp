#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "checkpoint/manifest.hpp"
#include "wire/blocking_connection.hpp"

namespace oarlock::package {

/// Remote storage, through a Python process that has fsspec. Every call blocks, and throws
/// std::runtime_error in fsspec's words. Make it on a thread that outlives it.
class Storage {
 public:
  Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  void download(const std::string& url, const fs::path& destination);

  /// Whether there is a finished checkpoint under a URL, or under one of a Trainer's runs there.
  bool holds_checkpoints(const std::string& url);
  /// Downloads and verifies the newest after `newer_than`, or the one that the URL itself names,
  /// into `folder`. Nothing if there is none; throws if all are damaged.
  std::optional<fs::path> fetch_checkpoint(const std::string& url, const fs::path& folder,
                                           int64_t newer_than = 0);
  /// Downloads, beside `newest`, the older ones that the policy keeps. The job then counts them,
  /// and prunes them in their turn.
  void fetch_retained(const std::string& url, const fs::path& newest, const Retention& retention,
                      int64_t newer_than);
  /// The manifest goes last, and is removed first, so a checkpoint that has one is whole. Once
  /// another job is seen to write to the same place, uploads throw and nothing is removed.
  void upload_checkpoint(const fs::path& checkpoint, const std::string& url, Time running_since);
  void remove_checkpoint(const std::string& url, int64_t number);

  /// Makes the call that another thread is in fail.
  void interrupt() const;

 private:
  std::vector<std::string> call(const std::vector<std::string>& words);
  /// Their URLs, newest first, finished or not.
  std::vector<std::string> checkpoint_folders(const std::string& url, int64_t newer_than = 0);
  bool is_finished(const std::string& checkpoint);
  /// Nothing if it is missing or cannot be read.
  std::optional<checkpoint::Manifest> manifest_at(const std::string& checkpoint);
  /// Nothing, and a message, if it is damaged.
  std::optional<fs::path> fetch_whole(const std::string& source, const fs::path& folder);
  void look_for_rival(const std::optional<checkpoint::Manifest>& found, const fs::path& path,
                      const CheckpointInfo& ours, Time running_since);

  pid_t pid_ = 0;
  std::optional<wire::BlockingConnection> connection_;
  bool has_uploaded_ = false;
  std::optional<std::string> rival_;
};

}  // namespace oarlock::package

#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "os/files.hpp"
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

  /// The numbers of the whole checkpoints under a URL, in order.
  std::vector<int64_t> checkpoints(const std::string& url);
  /// Downloads and verifies the newest after `newer_than`, or the one that the URL itself names,
  /// into `folder`. Nothing if there is none; throws if all are damaged.
  std::optional<fs::path> fetch_checkpoint(const std::string& url, const fs::path& folder,
                                           int64_t newer_than = 0);
  /// The manifest goes last, and is removed first, so a checkpoint that has one is whole.
  void upload_checkpoint(const fs::path& checkpoint, const std::string& url);
  void remove_checkpoint(const std::string& url, int64_t number);

  /// Makes the call that another thread is in fail.
  void interrupt() const;

 private:
  std::vector<std::string> call(const std::vector<std::string>& words);

  pid_t pid_ = 0;
  std::optional<wire::BlockingConnection> connection_;
};

}  // namespace oarlock::package

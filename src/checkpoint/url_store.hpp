#pragma once

#include <sys/types.h>

#include <stop_token>

#include "checkpoint/store.hpp"
#include "wire/blocking_connection.hpp"

namespace oarlock::checkpoint {

/// Remote storage, through a Python process that has fsspec. The process starts at the first call,
/// and again after it has died. Errors are in fsspec's words.
class UrlStore : public CatalogStore {
 public:
  /// A stop makes the call under way fail at once, and all later ones.
  explicit UrlStore(std::string url, std::stop_token stop = {})
      : url_(std::move(url)), stop_(std::move(stop)) {}
  UrlStore(const UrlStore&) = delete;
  UrlStore& operator=(const UrlStore&) = delete;
  ~UrlStore() override { end_helper(); }

  void write(const std::string& name, const Source& source) override;
  void upload(const fs::path& from, std::span<const std::string> names,
              const std::string& to) override;
  void download(const std::string& from, std::span<const std::string> names,
                const fs::path& to) override;

  std::string locate(const std::string& name) const override;
  std::vector<std::string> list(const std::string& folder) override;
  std::optional<std::string> read(const std::string& name) override;
  std::optional<uint64_t> size(const std::string& name) override;
  void move(const std::string& from, const std::string& to) override;
  void remove(const std::string& name) override;

  /// Takes any URL. False if there is no such file.
  bool download_file(const std::string& url, const fs::path& destination);

  /// The helpers of every store in this process, which are not to be taken for a task's children.
  static std::set<pid_t> helper_pids();

 private:
  /// `payload` is for "append". Returns the answer's words.
  std::vector<std::string> call(const std::vector<std::string>& words,
                                std::string_view payload = {});
  void start_helper();
  void end_helper();

  std::string url_;
  std::stop_token stop_;
  pid_t pid_ = 0;
  os::Fd socket_;
  std::optional<wire::BlockingConnection> connection_;
};

/// The store at a path or a URL.
std::unique_ptr<CatalogStore> open_store(const std::string& place, std::stop_token stop = {});

}  // namespace oarlock::checkpoint

#pragma once

#include "checkpoint/store.hpp"

namespace oarlock::checkpoint {

/// A folder on this machine, which other hosts may share. A checkpoint appears in it by one rename.
class FolderStore : public CatalogStore {
 public:
  explicit FolderStore(fs::path root) : root_(std::move(root)) {}

  void write(const std::string& name, const Source& source) override;
  /// Files that are in place already are only flushed.
  void upload(const fs::path& from, std::span<const std::string> names,
              const std::string& to) override;
  void download(const std::string& from, std::span<const std::string> names,
                const fs::path& to) override;

  std::string locate(const std::string& name) const override;
  std::optional<fs::path> folder() const override { return root_; }
  std::vector<std::string> list(const std::string& folder) override;
  std::optional<std::string> read(const std::string& name) override;
  std::optional<uint64_t> size(const std::string& name) override;
  void move(const std::string& from, const std::string& to) override;
  void remove(const std::string& name) override;
  void check(const std::string& checkpoint, std::span<const FileEntry> files,
             bool thorough) override;
  void publish(const Publication& publication) override;
  bool withdraw(const std::string& checkpoint) override;

 private:
  fs::path root_;
};

/// Opens one of a checkpoint's files. Throws Damage if it is missing or has the wrong size.
os::Fd open_listed(const fs::path& checkpoint, const FileEntry& file);

/// Keeps any job from pruning a checkpoint while the descriptor is open. It is empty if the
/// checkpoint has gone.
os::Fd pin(const fs::path& checkpoint);

/// Flushes a folder and those within it.
void sync_folders(const fs::path& root);

}  // namespace oarlock::checkpoint

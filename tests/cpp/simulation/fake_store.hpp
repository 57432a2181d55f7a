#pragma once

#include "checkpoint/store.hpp"

namespace oarlock::simulation {

/// An object store in memory, under the real catalog. Any call may fail. After every change it
/// requires that each checkpoint with a manifest has all of its files, from one save.
class FakeStore : public checkpoint::CatalogStore {
 public:
  /// `may_fail` is given the name that is about to be used, and may throw.
  FakeStore(std::string root, std::function<void(const std::string&)> may_fail)
      : root_(std::move(root)), may_fail_(std::move(may_fail)) {}

  /// Does what an agent does for one task, with no faults.
  WrittenPart add_part(const SaveId& save, int task, int world_size);

  void write(const std::string& name, const checkpoint::Source& source) override;
  void upload(const fs::path& from, std::span<const std::string> names,
              const std::string& to) override;
  void download(const std::string& from, std::span<const std::string> names,
                const fs::path& to) override;
  std::string locate(const std::string& name) const override { return root_ + "/" + name; }
  std::vector<std::string> list(const std::string& folder) override;
  std::optional<std::string> read(const std::string& name) override;
  std::optional<uint64_t> size(const std::string& name) override;
  void move(const std::string& from, const std::string& to) override;
  void remove(const std::string& name) override;

 private:
  void require_unlisted(const std::string& name) const;

  std::string root_;
  std::function<void(const std::string&)> may_fail_;
  std::map<std::string, std::string> files_;
};

}  // namespace oarlock::simulation

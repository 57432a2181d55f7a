#pragma once

#include "checkpoint/store.hpp"

namespace oarlock::checkpoint {

/// Copies committed checkpoints from a folder to a mirror, and removes them there. It changes
/// nothing that its job has not taken into account. Every call blocks, and may be repeated.
class Replicator {
 public:
  /// `known` is what the controller found when it began.
  Replicator(CatalogStore& mirror, std::string controller, Lineage known)
      : mirror_(mirror), controller_(std::move(controller)), known_(std::move(known)) {}

  /// The manifest goes last, so a checkpoint that has one is whole. Throws CheckpointError, now and
  /// from then on, if another job is seen to write to the mirror.
  void upload(const fs::path& checkpoint);
  void remove(int64_t number);

 private:
  bool is_foreign(const CheckpointInfo& info) const;
  void look_for_rival(const CheckpointInfo& ours);

  CatalogStore& mirror_;
  std::string controller_;
  Lineage known_;
  int64_t newest_uploaded_ = 0;
  std::optional<std::string> rival_;
};

}  // namespace oarlock::checkpoint

#pragma once

#include "checkpoint/listing.hpp"

namespace oarlock::checkpoint {

/// One search by a catalog for the newest whole checkpoint in its store and its mirror.
class Chooser {
 public:
  /// `mirror` may be null. Those in `pruned` count as gone.
  Chooser(CatalogStore& store, CatalogStore* mirror, const Retries& retries,
          const std::set<int64_t>& pruned, Choice& choice);

  /// Unless the job `resumes`, the mirror has nothing newer, and is read only to repair damage.
  /// What is found is added to `lineage`.
  void choose(const Retention& retention, bool resumes, Lineage& lineage);

 private:
  std::optional<CheckpointInfo> newest_in(CatalogStore& store, const std::set<int64_t>& numbers);
  std::optional<CheckpointInfo> info_in(CatalogStore& store, int64_t number);
  void settle_fork(const CheckpointInfo& ours, const CheckpointInfo& theirs);
  /// Nothing, and a complaint, if no copy is whole.
  std::optional<CheckpointRef> obtain(int64_t number, bool thorough);
  std::optional<CheckpointRef> download(int64_t number);
  void add_older(const Retention& retention, bool resumes);

  CatalogStore& store_;
  CatalogStore* mirror_;
  const Retries& retries_;
  Choice& choice_;
  std::set<int64_t> here_;
  /// Empty unless the job resumes.
  std::set<int64_t> mirrored_;
  bool any_damaged_ = false;
};

}  // namespace oarlock::checkpoint

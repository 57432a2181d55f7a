#pragma once

#include "checkpoint/listing.hpp"

namespace oarlock::checkpoint {

/// The owner of one run's checkpoints: it alone commits, chooses and prunes them. Every call
/// blocks, and tries again after an error that may pass.
class Catalog {
 public:
  /// The store must outlive it.
  Catalog(CatalogStore& store, Retries retries) : store_(store), retries_(std::move(retries)) {}

  /// Finds what an attempt starts from: the newest whole checkpoint here or in the mirror, else the
  /// one that the run was given. What it takes from the mirror is then here too. No save may be
  /// under way. Throws rather than pass over one that may be whole, or start afresh.
  /// `choice.complaints` is filled either way.
  void choose(const RunSpec& run, CatalogStore* mirror, Choice& choice);

  /// `parts` is by task. Throws, and lists nothing, unless they make a checkpoint that loads.
  /// `rank_states` is by rank, or empty.
  Committed commit(CheckpointInfo info, const std::map<int, WrittenPart>& parts,
                   const std::vector<std::string>& rank_states = {});

  void discard(const SaveId& save);
  /// Those that another job or the replicator is reading, or that cannot be removed now, are left
  /// for `finish_pruning`.
  void prune(int64_t number);
  void finish_pruning();

 private:
  void discard_all_saves();
  FileEntry write_file(const std::string& staging, const char* name, const std::string& text);
  FileEntry write_index(const std::string& staging, const std::map<int, WrittenPart>& parts);

  CatalogStore& store_;
  Retries retries_;
  Lineage lineage_;
  bool has_chosen_ = false;
  std::set<int64_t> to_prune_;
  /// Keeps the job that wrote the given checkpoint from pruning it.
  os::Fd given_;
};

}  // namespace oarlock::checkpoint

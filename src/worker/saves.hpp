#pragma once

#include "checkpoint/format/contents.hpp"
#include "model/checkpoint.hpp"
#include "oarlock/worker.hpp"
#include "os/memory.hpp"

// What the public calls that save, and the Python bindings, are both made of.
namespace oarlock::worker {

struct Contents {
  std::span<const Buffer> buffers;
  /// With pieces, a state is saved in the form `pieces`.
  checkpoint::Documents documents;
  /// The state's own numbers, which win over reported ones.
  Scores scores;
  bool pickled = false;
  /// For copies from a GPU: one call that pins the first bytes of a slot's memory, and one that
  /// waits for the copies.
  std::function<void(int slot, std::shared_ptr<os::Mapping>, size_t)> before_copies;
  std::function<void()> after_copies;
};

/// What any form of save keeps beside its contents.
struct Notes {
  /// The task's generators and loaders, as one line of text.
  std::string rank_state;
  /// With these, no reported number counts as a score.
  std::optional<Scores> scores;
};

/// Saves a state or a shard. `describe` takes the rank, and gives nothing if that rank has no part.
/// If it throws, the save is given up on every rank, so that later saves still line up.
void save(SaveForm form, const std::function<std::optional<Contents>(int)>& describe,
          const std::function<Notes()>& take_notes = {});

/// A save in the folder form, from the start of its block.
class FolderSave {
 public:
  explicit FolderSave(bool all_ranks);

  const std::filesystem::path& path() const { return path_; }

  /// One of these three ends the block, on the thread that began it. `end` throws, and keeps
  /// nothing, if the files cannot be whole.
  void end(Notes notes = {}) const;
  void abandon() const;
  void end_unfinished(Notes notes) const;
  /// Follows `end_unfinished`, on any thread, once the files are written or cannot be.
  void finish(std::optional<std::string> failure) const;

 private:
  void check_files() const;

  bool is_only_writer_;
  int slot_ = 0;
  std::filesystem::path path_;
};

/// Waits for every `finish` that is due.
void await_unfinished_folders();

/// A framework's own limit on the checkpoints that are kept. It holds unless the job has one.
void limit_checkpoints(int count);

/// Says that this task's next save loads only on as many ranks, so the gang must not shrink or
/// grow.
void keep_number_of_ranks();

}  // namespace oarlock::worker

#include "checkpoint/replicator.hpp"

#include "checkpoint/folder_store.hpp"
#include "checkpoint/listing.hpp"

namespace oarlock::checkpoint {

bool Replicator::is_foreign(const CheckpointInfo& info) const {
  return info.save.controller != controller_ &&
         !supersedes({.save = {.controller = controller_}, .lineage = known_}, info);
}

void Replicator::look_for_rival(const CheckpointInfo& ours) {
  auto numbers = list_numbers(mirror_);
  // Whoever wrote last wrote the highest, or the one that is about to be written.
  std::vector<int64_t> suspects(numbers.rbegin(), numbers.rend());
  if (numbers.contains(ours.number)) suspects.insert(suspects.begin(), ours.number);
  for (const int64_t number : suspects) {
    if (rival_ || (number == newest_uploaded_ && number != ours.number)) break;
    const auto found = try_read_manifest(mirror_, number);
    if (!found) continue;
    const CheckpointInfo& theirs = found->checkpoint;
    if (is_foreign(theirs)) {
      rival_ = theirs.job + (theirs.job == ours.job ? ", running on another machine," : "");
    }
    if (number != ours.number) break;
  }
  if (!rival_) return;
  throw CheckpointError(
      fmt::format("job {} writes there too; give each job a URL of its own", *rival_));
}

void Replicator::upload(const fs::path& checkpoint) {
  // Otherwise a job that saves faster than it uploads would prune each one under its upload.
  const os::Fd pinned = pin(checkpoint);
  FolderStore local(checkpoint);
  const Manifest ours = read_manifest(local, "");
  const std::string name = checkpoint_name(ours.checkpoint.number);
  const auto theirs = try_read_manifest(mirror_, ours.checkpoint.number);
  if (theirs && are_same(theirs->checkpoint, ours.checkpoint)) {
    try {
      return mirror_.check(name, ours.files, false);
    } catch (const Damage&) {
      // This copy repairs that one, if it is whole itself.
      local.check("", ours.files, true);
    }
  } else if (theirs && !is_foreign(theirs->checkpoint)) {
    // Format 1 let two machines use one number, and the mirror's was the later.
    return;
  }
  look_for_rival(ours.checkpoint);
  if (theirs) mirror_.remove(name + "/" + manifest_name);
  mirror_.upload(checkpoint, file_names(ours.files), name);
  mirror_.upload(checkpoint, std::vector<std::string>{manifest_name}, name);
  newest_uploaded_ = std::max(newest_uploaded_, ours.checkpoint.number);
}

void Replicator::remove(int64_t number) {
  if (rival_) return;
  const auto found = try_read_manifest(mirror_, number);
  if (!found || !is_foreign(found->checkpoint)) mirror_.withdraw(checkpoint_name(number));
}

}  // namespace oarlock::checkpoint

#include "control/checkpoint_keeper.hpp"

#include "checkpoint/catalog.hpp"
#include "checkpoint/staging.hpp"

namespace oarlock::control {
namespace {

void find_start(const RunSpec& run, CheckpointFound& found) {
  const fs::path folder = checkpoints_folder(run);
  checkpoint::discard_all_saves(folder);
  const auto listed = checkpoint::list_checkpoints(folder);
  if (!listed.empty()) found.next_number = listed.rbegin()->first + 1;
  found.chosen = checkpoint::newest_whole(folder, found.complaints);
  if (found.chosen) {
    for (const auto& [number, path] : listed) {
      if (number > found.chosen->info.number) break;
      try {
        // A damaged one must not be kept as the best in place of one that is whole.
        const bool competes = run.retention.best && run.retention.last != INT32_MAX && run.resume;
        found.checkpoints.push_back({path, checkpoint::verify(path, competes).checkpoint, true,
                                     fs::exists(path / checkpoint::downloaded_marker)});
      } catch (const CheckpointError&) {  // NOLINT(bugprone-empty-catch)
        // An old one that cannot be read is not needed now, and is never pruned.
      }
    }
  } else if (!run.from_checkpoint.empty()) {
    found.chosen = {run.from_checkpoint, checkpoint::verify(run.from_checkpoint, true).checkpoint,
                    false};
  }
}

}  // namespace

void CheckpointKeeper::post(Event event) {
  loop_.post([this, event = std::move(event)]() mutable { handle_(std::move(event)); });
}

void CheckpointKeeper::act(FindCheckpoint find) {
  files_.add([this, find = std::move(find)] {
    CheckpointFound found;
    try {
      find_start(find.run, found);
    } catch (const std::exception& error) {
      found.failure = error.what();
    }
    post(std::move(found));
  });
}

void CheckpointKeeper::act(Commit commit) {
  files_.add([this, commit = std::move(commit)] {
    CommitEnded ended{commit.info.save};
    try {
      auto result = checkpoint::commit(commit.folder, commit.info, commit.parts);
      ended.path = result.path;
      ended.clashes = std::move(result.clashes);
    } catch (const std::exception& error) {
      ended.failure = error.what();
    }
    post(std::move(ended));
  });
}

void CheckpointKeeper::act(Discard discard) {
  files_.add(
      [discard = std::move(discard)] { checkpoint::discard_save(discard.folder, discard.save); });
}

void CheckpointKeeper::act(Prune prune) {
  files_.add([prune = std::move(prune)] { checkpoint::remove_checkpoint(prune.path); });
}

void CheckpointKeeper::when_done(link::Handler handler) {
  files_.add([this, handler = std::move(handler)] { loop_.post(handler); });
}

}  // namespace oarlock::control

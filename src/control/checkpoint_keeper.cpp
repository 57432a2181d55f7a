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

template <class Result>
void CheckpointKeeper::answer(Result result, std::function<void(Result&)> work) {
  const auto shared = std::make_shared<Result>(std::move(result));
  files_.add([shared, work = std::move(work)](const auto&) { work(*shared); },
             [this, shared](std::optional<std::string> failure) {
               shared->failure = std::move(failure);
               handle_(std::move(*shared));
             });
}

void CheckpointKeeper::act(FindCheckpoint find) {
  answer<CheckpointFound>({},
                          [find = std::move(find)](auto& found) { find_start(find.run, found); });
}

void CheckpointKeeper::act(Commit commit) {
  CommitEnded unknown{commit.info.save};
  answer<CommitEnded>(std::move(unknown), [commit = std::move(commit)](auto& ended) {
    auto result = checkpoint::commit(commit.folder, commit.info, commit.parts);
    ended.path = result.path;
    ended.clashes = std::move(result.clashes);
  });
}

void CheckpointKeeper::act(Discard discard) {
  files_.add([discard = std::move(discard)](const auto&) {
    checkpoint::discard_save(discard.folder, discard.save);
  });
}

void CheckpointKeeper::act(Prune prune) {
  files_.add(
      [prune = std::move(prune)](const auto&) { checkpoint::remove_checkpoint(prune.path); });
}

void CheckpointKeeper::when_done(link::Handler handler) {
  files_.add([](const auto&) {}, [handler = std::move(handler)](const auto&) { handler(); });
}

}  // namespace oarlock::control

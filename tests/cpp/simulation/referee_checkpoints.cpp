#include "checkpoint/format/manifest.hpp"
#include "referee.hpp"

namespace oarlock::simulation {

using namespace control;

void Referee::note_earlier_checkpoint(const RunSpec& run, const std::string& path) {
  newest_[run.number] = path;
}

size_t Referee::parts_of(const SaveId& save) const {
  return save.form == SaveForm::state || save.form == SaveForm::lone_folder ? 1 : world_size_;
}

bool Referee::is_superseded(const SaveId& id) const {
  return attempt_.keeps_in_memory && !is_folder(id.form) &&
         std::ranges::any_of(attempt_.saves, [&](const auto& later) {
           return later.second.order > attempt_.saves.at(id).order &&
                  later.second.made.size() == parts_of(later.first);
         });
}

void Referee::see_news(const Heard& heard) {
  if (const auto* made = std::get_if<SaveMade>(&heard.news)) {
    attempt_.last_save[made->task] = made->save;
    if (made->contribution == Contribution::none) return;
    SaveFacts& save =
        attempt_.saves.try_emplace(made->save, SaveFacts{attempt_.saves.size()}).first->second;
    if (made->contribution == Contribution::part) save.made.insert(made->task);
  } else if (const auto* written = std::get_if<PartWritten>(&heard.news)) {
    SaveFacts& save = attempt_.saves.at(written->save);
    if (written->failure) {
      save.failed = true;
      note_culprit(FailureKind::checkpoint, "");
    } else {
      save.written.insert(written->task);
    }
  } else if (const auto* wanted = std::get_if<CheckpointWanted>(&heard.news)) {
    attempt_.loads[{heard.agent, wanted->request}] = *wanted;
    run_.has_loaded |= !wanted->only_wait && std::cmp_less(wanted->task, world_size_);
  }
}

void Referee::see_commit(const CommitEnded& ended) {
  const auto found = attempt_.saves.find(ended.save);
  if (found == attempt_.saves.end() || std::exchange(found->second.commit_ended, true)) return;
  if (ended.failure) {
    found->second.failed = true;
    return note_culprit(FailureKind::checkpoint, "");
  }
  found->second.committed = true;
  newest_[run_.spec.number] = ended.committed.path;
  run_.restarts_since_commit = 0;
}

void Referee::check(const Commit& commit) {
  const SaveId& id = commit.info.save;
  require(id.attempt == attempt_.number && !attempt_.ended, "a stale attempt committed");
  SaveFacts& save = attempt_.saves.at(id);
  require(!std::exchange(save.commit_asked, true), "a save was committed twice");
  require(save.written.size() == parts_of(id) && commit.parts.size() == parts_of(id),
          "a commit lacks a part");
  require(!attempt_.keeps_in_memory || is_folder(id.form) || save.order >= attempt_.last_asked,
          "a save from memory was committed after a later one");
  attempt_.last_asked = std::max(attempt_.last_asked, save.order);
}

void Referee::check(const Discard& discard) {
  const SaveFacts& save = attempt_.saves.at(discard.save);
  require(
      save.failed || save.written.size() < parts_of(discard.save) || is_superseded(discard.save),
      "a whole save was discarded");
}

void Referee::check(const Prune& prune) {
  const std::string pruned = prune.folder + "/" + checkpoint::checkpoint_name(prune.number);
  require(pruned != newest_[run_.spec.number], "the newest checkpoint was pruned");
  if (occupied_.empty()) return;
  require(pruned != attempt_.start, "the attempt's starting point was pruned");
  for (const auto& [task, path] : attempt_.in_use) {
    require(pruned != path, "a checkpoint in use was pruned");
  }
}

void Referee::check_answer(int agent, const CheckpointGiven& given) {
  const CheckpointWanted& wanted = attempt_.loads.at({agent, given.request});
  const std::string path = given.checkpoint ? given.checkpoint->path : "";
  const auto own = attempt_.last_save.find(wanted.task);
  const bool has_saved = own != attempt_.last_save.end();
  if (!has_saved && !wanted.only_wait && std::cmp_less(wanted.task, world_size_)) {
    require(path == attempt_.start, "ranks start from different checkpoints");
  } else if (!given.failure) {
    require(path == newest_[run_.spec.number], "a load did not get the newest checkpoint");
  }
  if (has_saved && wanted.only_wait && !given.failure) {
    const SaveFacts& save = attempt_.saves.at(own->second);
    require(
        save.committed || save.made.size() < parts_of(own->second) || is_superseded(own->second),
        "a wait ended well though its save was not committed");
  }
  if (!wanted.only_wait) attempt_.in_use[wanted.task] = path;
}

void Referee::check_saves_are_over() {
  for (const auto& [id, save] : attempt_.saves) {
    if (save.commit_ended || is_superseded(id)) continue;
    require(save.written.size() < parts_of(id), "a complete save was left uncommitted");
    require(save.made.size() < parts_of(id) || save.failed || attempt_.lost_a_host,
            "a save that returned on every rank was lost");
  }
}

void Referee::check_last_save() {
  const SaveFacts* last = nullptr;
  for (const auto& [id, save] : attempt_.saves) {
    if (save.made.size() == parts_of(id) && (last == nullptr || save.order > last->order)) {
      last = &save;
    }
  }
  require(last == nullptr || last->committed, "the run succeeded without its last save");
}

}  // namespace oarlock::simulation

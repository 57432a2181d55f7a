#include <algorithm>

#include "control/machine/transition.hpp"

namespace oarlock::control {
namespace {

/// How long a save may lack a rank's part before the user hears of it.
constexpr Seconds missing_part_warning{60};

size_t parts_of(const SaveId& save, const Placement& placement) {
  return save.form == SaveForm::shards || save.form == SaveForm::folder ? placement.world_size : 1;
}

bool has_part_in(int task, const SaveId& save, const Placement& placement) {
  return task >= save.owner && std::cmp_less(task - save.owner, parts_of(save, placement));
}

int first_missing(const PendingSave& save) {
  int task = 0;
  while (save.made.contains(task)) ++task;
  return task;
}

bool is_at_rest(const TaskStatus& status) { return status.finished || status.serving; }

std::string only_rank_zero_is_kept(const Task& task) {
  return fmt::format(
      "{} called save_checkpoint(), which keeps rank 0's state, but rank 0 did not; call it on "
      "rank 0 too, or use "
      "save_checkpoint_shard()",
      task.name);
}

std::string lacks_part(const SaveId& save, const Task& task) {
  if (save.form == SaveForm::state) {
    return fmt::format("rank 0 did not make call {} to save_checkpoint()", save.sequence);
  }
  return fmt::format(
      "{} did not make call {} to {}, which every rank must", task.name, save.sequence,
      save.form == SaveForm::shards ? "save_checkpoint_shard()"
                                    : "checkpoint_dir() (pass all_ranks=False for a lone writer)");
}

/// A loop that saves and then reports gives each score to the checkpoint after the one that earned
/// it, and its calls are those of a loop that saves once before it trains. So both are kept, and so
/// is the last of each earlier attempt, whose score never came.
void keep_those_scored_late(std::set<int64_t>& kept, const Run& run, int attempt) {
  const Best& best = run.spec.retention.best.value();
  const auto ranked = rank_checkpoints(run.checkpoints, best);
  for (const auto* scored : std::span(ranked).first(std::min<size_t>(best.count, ranked.size()))) {
    kept.insert(scored->info.number - 1);
  }
  std::map<int, int64_t> last_of_attempt;
  for (const auto& checkpoint : run.checkpoints) {
    last_of_attempt[checkpoint.info.save.attempt] = checkpoint.info.number;
  }
  last_of_attempt.erase(attempt);
  for (const auto& [earlier, number] : last_of_attempt) kept.insert(number);
}

}  // namespace

void Transition::choose_checkpoint() {
  Run& run = state_.run;
  // One that is still in memory needs no reading back from the disk.
  const bool in_memory =
      !run.checkpoints.empty() && attempt_.saves.held.contains(run.checkpoints.back().info.save);
  if (in_memory) run.start = run.checkpoints.back();
  const bool is_fresh =
      run.checkpoints.empty() && !run.spec.resume && run.spec.from_checkpoint.empty();
  if (in_memory || is_fresh) return begin_attempt();
  state_.phase = Choosing{};
  actions_.emplace_back(FindCheckpoint{run.spec});
}

void Transition::on(CheckpointFound& found) {
  if (in<Choosing>() == nullptr) return;
  Run& run = state_.run;
  for (auto& complaint : found.complaints) {
    announce("damaged_checkpoint", std::move(complaint), true);
  }
  if (found.failure) {
    return end_run(Failure{{.kind = FailureKind::checkpoint, .summary = *found.failure}});
  }
  if (run.cancel_code) return end_run(run.last_failure);
  run.checkpoints = std::move(found.checkpoints);
  run.next_checkpoint = std::max(run.next_checkpoint, found.next_number);
  run.start = std::move(found.chosen);
  if (!has_every_host()) return proceed();
  if (run.start && run.restarts == 0) {
    announce("resuming", "starting from " + run.start->path, true);
  }
  begin_attempt();
}

void Transition::hear(const SaveMade& made) {
  Saves& saves = attempt_.saves;
  const Placement& placement = state_.placement;
  if (made.save.attempt != attempt_.record.number) return;
  int64_t step = made.step;
  // A loop that reports once for each save, and goes on by saving, makes its report after the save.
  // The one that followed the checkpoint is then not made again, and must not be superseded.
  if (auto& resumed_at = attempt_.record.resumed_at;
      saves.last_of_task.empty() && made.task < placement.world_size && resumed_at == step &&
      state_.run.start && step + 1 == state_.run.start->info.number) {
    resumed_at = ++step;
    actions_.emplace_back(ResumeReports{step});
    actions_.emplace_back(SaveAttempt{attempt_.record});
  }
  const auto [last, is_first] = saves.last_of_task.try_emplace(made.task, made.save);
  if (!is_first && last->second == made.save) return;
  last->second = made.save;
  if (made.save.form != SaveForm::lone_folder) note_save_for_rounds(made.task);
  if (made.contribution == Contribution::none) {
    if (!saves.other_saver) saves.other_saver = {made.task, now_};
    return warn_of_missing_parts();
  }
  if (saves.closed.contains(made.save) || !has_part_in(made.task, made.save, placement)) return;
  saves.lead_saved_state |= made.save.form == SaveForm::state;

  const auto [entry, is_new] = saves.pending.try_emplace(made.save);
  PendingSave& save = entry->second;
  if (is_new) {
    save.order = ++saves.opened;
    save.since = now_;
    for (int task = made.save.owner; has_part_in(task, made.save, placement); ++task) {
      if (is_at_rest(attempt_.tasks[task])) save.absent.insert(task);
    }
  }
  if (!save.made.insert(made.task).second) return;
  save.absent.erase(made.task);
  if (made.task == *save.made.begin()) {
    save.info.step = step;
    save.info.scores = made.scores;
  }
  for (const auto& [name, position] : made.datasets) {
    if (made.task == *save.made.begin() || !save.info.datasets.contains(name)) {
      save.info.datasets[name] = position;
    }
  }
  save.info.pickled |= made.pickled;
  if (made.contribution == Contribution::abandoned) {
    save.abandoned = true;
    settle_part(made.save, made.task);
  }
  warn_of_missing_parts();
  if (saves.parts_due) check_progress();
}

void Transition::hear(const PartWritten& written) {
  const auto entry = attempt_.saves.pending.find(written.save);
  if (entry == attempt_.saves.pending.end()) return;
  PendingSave& save = entry->second;
  if (!save.made.contains(written.task) || save.settled.contains(written.task)) return;
  save.parts[written.task] = written.files;
  if (written.failure && !save.failure) {
    save.failure =
        fmt::format("{}: {}", state_.placement.tasks[written.task].name, *written.failure);
  }
  settle_part(written.save, written.task);
}

void Transition::settle_part(const SaveId& id, int task) {
  PendingSave& save = attempt_.saves.pending.at(id);
  save.settled.insert(task);
  if (save.settled.size() < parts_of(id, state_.placement)) return;
  if (save.abandoned || save.failure) return close_save(id);
  save.committing = true;
  save.info.job = state_.job.spec.name;
  save.info.number = state_.run.next_checkpoint++;
  save.info.save = id;
  save.info.time = now_;
  save.info.world_size = state_.placement.world_size;
  if (state_.job.spec.owned) {
    save.info.scores.emplace("_timestamp", now_.time_since_epoch().count());
  }
  actions_.emplace_back(
      Commit{checkpoints_folder(state_.run.spec), save.info, std::move(save.parts)});
}

void Transition::on(CommitEnded& ended) {
  Saves& saves = attempt_.saves;
  const auto entry = saves.pending.find(ended.save);
  if (entry == saves.pending.end() || !entry->second.committing) return;
  PendingSave& save = entry->second;
  save.failure = ended.failure;
  if (!ended.failure) {
    Run& run = state_.run;
    run.checkpoints.push_back({ended.path, save.info});
    run.restarts_without_checkpoint = 0;
    const auto& best = run.spec.retention.best;
    const bool is_scored = best && save.info.scores.contains(best->metric);
    if (saves.last_committed == 0) saves.scores_come_first = is_scored;
    saves.last_committed = std::max(saves.last_committed, save.order);
    if (best && !is_scored && !std::exchange(run.warned_of_score, true)) {
      announce("no_score",
               fmt::format("checkpoint {} cannot be ranked: it saved no number named '{}', and "
                           "none was reported since the save before{}",
                           save.info.number, best->metric,
                           saves.scores_come_first
                               ? ""
                               : ". A number that is reported later may be this checkpoint's or "
                                 "the next one's, so the best is kept with the one before it"),
               true);
    }
    prune();
    actions_.emplace_back(ShowCheckpoint{run.checkpoints.back()});
  }
  if (!ended.clashes.empty() && !std::exchange(state_.run.warned_of_clash, true)) {
    announce("clash",
             fmt::format("ranks wrote different contents to {}; loads get the lowest rank's, and "
                         "the others are in {}/clashes",
                         list_briefly(ended.clashes), ended.path),
             true);
  }
  close_save(ended.save);
  if (in<Settling>() != nullptr) end_attempt_if_settled();
}

void Transition::close_save(SaveId id) {
  Saves& saves = attempt_.saves;
  const PendingSave save = std::move(saves.pending.extract(id).mapped());
  saves.closed.insert(id);
  if (save.abandoned || save.failure) {
    actions_.emplace_back(Discard{checkpoints_folder(state_.run.spec), id});
  }
  if (save.failure) {
    const std::string reason =
        fmt::format("a checkpoint could not be written to {} ({}); earlier ones are intact",
                    checkpoints_folder(state_.run.spec), *save.failure);
    saves.failed[id] = {save.order, reason};
    announce("save_failed", reason, true);
    for (const int task : save.made) {
      actions_.emplace_back(Send{agent_of(task), SaveFailed{id.attempt, task, reason}});
    }
  }
  answer_waiters();
}

void Transition::prune() {
  Run& run = state_.run;
  if (!run.spec.retention.last && !run.spec.retention.best) return;
  auto kept = retained(run.checkpoints, run.spec.retention);
  if (run.spec.retention.best && !attempt_.saves.scores_come_first) {
    keep_those_scored_late(kept, run, attempt_.record.number);
  }
  if (!attempt_.record.ended) {
    // A slow rank may be about to load it.
    if (run.start && run.start->own) kept.insert(run.start->info.number);
    for (const auto& [task, number] : attempt_.saves.in_use) kept.insert(number);
  }
  std::erase_if(run.checkpoints, [&](const CheckpointRef& checkpoint) {
    if (kept.contains(checkpoint.info.number)) return false;
    actions_.emplace_back(Prune{checkpoint.path});
    return true;
  });
}

void Transition::hear(const CheckpointWanted& wanted) {
  Saves& saves = attempt_.saves;
  const bool is_ranked = wanted.task < state_.placement.world_size;
  const auto own = saves.last_of_task.find(wanted.task);
  Waiter waiter{agent_of(wanted.task),
                wanted,
                {},
                !is_ranked || wanted.only_wait || own != saves.last_of_task.end()};
  if (own != saves.last_of_task.end()) {
    waiter.saves = {own->second};
  } else if (waiter.wants_newest) {
    for (const auto& [id, save] : saves.pending) {
      if (save.made.size() == parts_of(id, state_.placement)) waiter.saves.push_back(id);
    }
  }
  Run& run = state_.run;
  run.loads_checkpoints |= is_ranked && !wanted.only_wait;
  if (!waiter.wants_newest && run.start && !attempt_.record.resumed_at) {
    attempt_.record.resumed_at = run.start->info.step;
    actions_.emplace_back(ResumeReports{run.start->info.step});
    actions_.emplace_back(SaveAttempt{attempt_.record});
  }
  if (!answer(waiter)) saves.waiters.push_back(std::move(waiter));
}

void Transition::answer_waiters() {
  std::erase_if(attempt_.saves.waiters, [&](const Waiter& waiter) { return answer(waiter); });
}

bool Transition::answer(const Waiter& waiter) {
  Saves& saves = attempt_.saves;
  const Run& run = state_.run;
  CheckpointGiven given{attempt_.record.number, waiter.wanted.request};
  for (const auto& id : waiter.saves) {
    if (waiter.wanted.only_wait && saves.failed.contains(id)) {
      given.failure = saves.failed.at(id).reason;
    }
    if (saves.closed.contains(id)) continue;
    const auto absent = absent_from(id);
    if (!absent) return false;
    given.failure = lacks_part(id, state_.placement.tasks[*absent]);
  }
  given.checkpoint =
      waiter.wants_newest && !run.checkpoints.empty() ? run.checkpoints.back() : run.start;
  if (given.checkpoint && given.checkpoint->own && !waiter.wanted.only_wait) {
    saves.in_use[waiter.wanted.task] = given.checkpoint->info.number;
  }
  actions_.emplace_back(Send{waiter.agent, std::move(given)});
  return true;
}

// Waiters are looked at again only if a save has just become hopeless, since there may be
// thousands.
void Transition::note_rank_at_rest(int task) {
  // A state is awaited before it is pending, by ranks that are ahead of rank 0.
  bool is_news = task == 0;
  for (auto& [id, save] : attempt_.saves.pending) {
    if (!has_part_in(task, id, state_.placement) || save.made.contains(task)) continue;
    is_news |= save.absent.empty();
    save.absent.insert(task);
  }
  if (is_news) answer_waiters();
  if (task == 0 && attempt_.tasks[0].finished && state_.run.spec.until == Until::lead &&
      attempt_.saves.awaits_parts(state_.placement.world_size)) {
    attempt_.saves.parts_due = now_ + state_.job.spec.grace;
  }
}

std::optional<int> Transition::absent_from(const SaveId& id) const {
  const auto save = attempt_.saves.pending.find(id);
  if (save == attempt_.saves.pending.end()) {
    return is_at_rest(attempt_.tasks[0]) ? std::optional(0) : std::nullopt;
  }
  const auto& absent = save->second.absent;
  return absent.empty() ? std::nullopt : std::optional(*absent.begin());
}

// Otherwise the first word of it would be the job's failure, hours later.
void Transition::warn_of_missing_parts() {
  Saves& saves = attempt_.saves;
  if (saves.warned) return;
  std::string problem;
  if (saves.other_saver && !saves.lead_saved_state &&
      now_ - saves.other_saver->second > missing_part_warning) {
    problem = only_rank_zero_is_kept(state_.placement.tasks[saves.other_saver->first]);
  }
  for (const auto& [id, save] : saves.pending) {
    if (save.made.size() == parts_of(id, state_.placement) ||
        now_ - save.since <= missing_part_warning) {
      continue;
    }
    problem = lacks_part(id, state_.placement.tasks[first_missing(save)]);
    break;
  }
  saves.warned = !problem.empty();
  if (saves.warned) {
    announce("missing_part", "no checkpoint is being kept so far: " + problem, true);
  }
}

std::optional<std::string> Transition::close_saves(bool training_succeeded) {
  const Saves& saves = attempt_.saves;
  std::optional<std::string> problem;
  if (saves.other_saver && !saves.lead_saved_state) {
    problem = only_rank_zero_is_kept(state_.placement.tasks[saves.other_saver->first]);
  }
  for (const auto& [id, failed] : saves.failed) {
    if (failed.order > saves.last_committed) problem = failed.reason;
  }
  for (const auto& [id, save] : saves.pending) {
    const auto absent = training_succeeded && !save.abandoned ? absent_from(id) : std::nullopt;
    if (absent) {
      // These parts may be all that the training left.
      problem = fmt::format("{}; the other parts are in hidden folders of {}",
                            lacks_part(id, state_.placement.tasks[*absent]),
                            checkpoints_folder(state_.run.spec));
    } else if (training_succeeded && !save.abandoned && save.made.contains(0) &&
               save.made.size() < parts_of(id, state_.placement)) {
      // Under --until lead, the others were stopped before they came to it.
      announce("missing_part",
               fmt::format("the lead's last save is not a checkpoint: {}; the other parts are in "
                           "hidden folders of {}",
                           lacks_part(id, state_.placement.tasks[first_missing(save)]),
                           checkpoints_folder(state_.run.spec)),
               true);
    } else {
      actions_.emplace_back(Discard{checkpoints_folder(state_.run.spec), id});
    }
  }
  prune();
  return training_succeeded ? problem : std::nullopt;
}

}  // namespace oarlock::control

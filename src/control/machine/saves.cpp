#include "control/machine/save_rules.hpp"
#include "control/machine/transition.hpp"

// A save's way from the first rank's call to its commit.
namespace oarlock::control {
namespace {

/// How long a save may lack a rank's part before the user hears of it, and how many may wait so.
constexpr Seconds missing_part_warning{60};
constexpr size_t most_pending_saves = 100;

int first_missing(const PendingSave& save) {
  int task = 0;
  while (save.made.contains(task)) ++task;
  return task;
}

std::string only_rank_zero_is_kept(const Task& task) {
  return fmt::format(
      "{} called save_checkpoint(), which keeps rank 0's state, but rank 0 did not; call it on "
      "rank 0 too, or use "
      "save_checkpoint_shard()",
      task.name);
}

std::string without_pieces(int64_t call, const Task& task) {
  return fmt::format(
      "in call {} to save_checkpoint(), the state of {} had no sharded tensor and no per_rank() "
      "value, but another rank's had; once a state has either, every rank must make every call",
      call, task.name);
}

}  // namespace

void Transition::hear(const SaveMade& made) {
  Saves& saves = attempt_.saves;
  const Placement& placement = state_.placement;
  if (made.save.attempt != attempt_.record.number) return;
  const int64_t step = step_of_save(made);
  const auto [last, is_first] = saves.last_of_task.try_emplace(made.task, made.save);
  if (!is_first && last->second == made.save) return;
  last->second = made.save;
  if (made.contribution != Contribution::abandoned) saves.stage_of_task[made.task] = made.stage;
  note_call(made);
  if (made.save.form != SaveForm::lone_folder) note_save_for_rounds(made.task);
  if (RunSpec& run = state_.run.spec;
      made.limit > 0 && !run.retention.last && !run.retention.best) {
    run.retention.last = made.limit;
  }
  if (made.save.form == SaveForm::state) note_call_without_pieces(made);
  if (made.contribution == Contribution::none) {
    if (!saves.other_saver) saves.other_saver = {made.task, now_};
  } else if (saves.closed.contains(made.save)) {
    release(made.save, made.task);
  } else if (has_part_in(made.task, made.save, placement)) {
    saves.lead_saved_state |= family_of(made.save.form) == SaveForm::state;
    add_part(made, step);
  }
  commit_written_saves();
  review_missing_parts();
  if (saves.parts_due) check_progress();
}

// Ranks count their calls alike only if all make them, and parts of two steps must never meet.
void Transition::note_call_without_pieces(const SaveMade& made) {
  Saves& saves = attempt_.saves;
  const int64_t call = made.save.sequence;
  if (made.task >= state_.placement.world_size) return;
  const bool raised = made.contribution == Contribution::abandoned;
  if (raised) {
    saves.raised_calls.insert(call);
  } else {
    saves.last_without_pieces = std::max(saves.last_without_pieces, {call, made.task});
  }
  SaveId with_pieces = made.save;
  with_pieces.form = SaveForm::pieces;
  const auto found = saves.pending.find(with_pieces);
  if (found == saves.pending.end()) return;
  if (!raised) saves.misaligned = without_pieces(call, state_.placement.tasks[made.task]);
  found->second.failure = saves.misaligned;
  close_save(with_pieces);
}

void Transition::add_part(const SaveMade& made, int64_t step) {
  Saves& saves = attempt_.saves;
  const Placement& placement = state_.placement;
  const SaveId& id = made.save;
  const auto [entry, is_new] = saves.pending.try_emplace(id);
  PendingSave& save = entry->second;
  if (is_new) {
    save.order = ++saves.opened;
    save.since = now_;
    save.deferred = is_kept_in_memory(id, state_.run.spec) &&
                    std::ranges::none_of(saves.waiters, [&](const Waiter& waiter) {
                      return std::ranges::count(waiter.saves, id) > 0;
                    });
    for (int task = id.owner; has_part_in(task, id, placement); ++task) {
      if (is_at_rest(attempt_.tasks[task])) save.absent.insert(task);
    }
  }
  if (!save.made.insert(made.task).second) return;
  save.absent.erase(made.task);
  save.info.needs_same_ranks |= made.needs_same_ranks;
  if (made.task == *save.made.begin()) {
    save.info.step = step;
    save.info.stage = made.stage;
    save.has_told_scores = made.told_scores.has_value();
    save.info.scores = made.scores;
  }
  for (const auto& [name, position] : made.datasets) {
    if (made.task == *save.made.begin() || !save.info.datasets.contains(name)) {
      save.info.datasets[name] = position;
    }
  }
  save.info.pickled |= made.pickled;
  save.abandoned |= made.contribution == Contribution::abandoned;

  if (id.form == SaveForm::pieces) {
    // A rank that has got this far without a part in the save has none.
    const auto [call, task] = saves.last_without_pieces;
    save.abandoned |= saves.raised_calls.contains(id.sequence);
    if (is_new && !save.abandoned && !saves.misaligned && call >= id.sequence) {
      saves.misaligned = without_pieces(id.sequence, placement.tasks[task]);
    }
    if (saves.misaligned) save.failure = saves.misaligned;
  }
  // A folder must stay until every rank has left its block.
  if (!is_folder(id.form) && (save.abandoned || save.failure)) return close_save(id);
  if (made.contribution == Contribution::abandoned) return settle_part(id, made.task);
  if (is_kept_in_memory(id, state_.run.spec)) note_part_in_memory(id, made.task);
}

void Transition::hear(const PartWritten& written) {
  Saves& saves = attempt_.saves;
  const auto entry = saves.pending.find(written.save);
  if (entry == saves.pending.end()) {
    if (!saves.dropped.contains(written.save)) return;
    actions_.emplace_back(Discard{checkpoints_folder(state_.run.spec), written.save});
    return;
  }
  PendingSave& save = entry->second;
  if (!save.made.contains(written.task) || save.settled.contains(written.task)) return;
  save.parts[written.task] = written.part;
  if (written.failure && !save.failure) {
    save.failure =
        fmt::format("{}: {}", state_.placement.tasks[written.task].name, *written.failure);
  }
  // A task waits for the disk, and never for another rank.
  if (save.made.size() < parts_of(written.save, state_.placement)) {
    release(written.save, written.task);
  }
  settle_part(written.save, written.task);
}

void Transition::settle_part(const SaveId& id, int task) {
  Saves& saves = attempt_.saves;
  PendingSave& save = saves.pending.at(id);
  save.settled.insert(task);
  if (save.settled.size() < parts_of(id, state_.placement)) return;
  if (save.abandoned || save.failure) return close_save(id);
  save.deferred = false;
  saves.written.emplace_back(id, now_);
  commit_written_saves();
}

void Transition::commit(const SaveId& id) {
  Saves& saves = attempt_.saves;
  const RunSpec& run = state_.run.spec;
  PendingSave& save = saves.pending.at(id);
  if (is_kept_in_memory(id, run) && save.order < saves.last_numbered) return close_save(id);
  saves.last_numbered = std::max(saves.last_numbered, save.order);
  save.committing = true;
  save.info.job = state_.job.spec.name;
  save.info.number = state_.run.next_checkpoint++;
  if (run.persist_every) save.info.unwritten = std::max<int64_t>(save.order - ++saves.numbered, 0);
  if (const auto& start = state_.run.start; start && start->own) {
    save.info.unwritten += start->info.unwritten;
  }
  save.info.save = id;
  save.info.time = now_;
  save.info.world_size = state_.placement.world_size;
  if (state_.job.spec.owned) {
    save.info.scores.emplace("_timestamp", now_.time_since_epoch().count());
  }
  const auto& earlier = state_.run.checkpoints;
  state_.run.has_stages |=
      !save.info.stage.empty() || (!earlier.empty() && earlier.back().info.run_has_stages);
  save.info.run_has_stages = state_.run.has_stages;
  auto& calls = saves.calls[id];
  saves.scores.score(save.info, calls, save.has_told_scores, run.retention.best);
  std::vector<std::string> rank_states;
  for (auto& [task, call] : calls) {
    if (task >= save.info.world_size || call.rank_state.empty()) continue;
    rank_states.resize(save.info.world_size);
    rank_states[task] = std::move(call.rank_state);
  }
  save.info.has_rank_states = !rank_states.empty();
  for (const auto& [task, part] : save.parts) {
    for (const auto& file : part.files) save.contents += file.xxh3;
  }
  actions_.emplace_back(Commit{checkpoints_folder(run), mirror_url(run), save.info,
                               std::move(save.parts), std::move(rank_states)});
}

void Transition::on(CommitEnded& ended) {
  const auto entry = attempt_.saves.pending.find(ended.save);
  if (entry == attempt_.saves.pending.end() || !entry->second.committing) return;
  entry->second.failure = ended.failure;
  if (!ended.failure) add_checkpoint(entry->second, ended.committed);
  close_save(ended.save);
  if (in<Settling>() != nullptr) end_attempt_if_settled();
}

// The id is copied, since the caller's may be the key of the entry that this removes.
void Transition::close_save(SaveId id) {  // NOLINT(performance-unnecessary-value-param)
  Saves& saves = attempt_.saves;
  const std::string folder = checkpoints_folder(state_.run.spec);
  const PendingSave save = std::move(saves.pending.extract(id).mapped());
  saves.closed.insert(id);
  saves.calls.erase(id);
  if (save.failure || !save.committing) {
    saves.dropped.insert(id);
    if (is_folder(id.form) || !save.settled.empty()) actions_.emplace_back(Discard{folder, id});
  }
  if (save.failure) {
    const std::string reason =
        fmt::format("a checkpoint could not be written to {} ({}); earlier ones are intact", folder,
                    *save.failure);
    saves.failed[id] = {save.order, reason};
    announce("save_failed", reason, true);
  }
  for (const int task : save.made) release(id, task);
  answer_waiters();
  persist_if_due();
}

void Transition::release(const SaveId& id, int task) {
  const auto failed = attempt_.saves.failed.find(id);
  const bool has_failed = failed != attempt_.saves.failed.end();
  actions_.emplace_back(
      Send{agent_of(task),
           SaveReleased{id.attempt, task, id,
                        has_failed ? std::optional(failed->second.reason) : std::nullopt}});
}

// Otherwise the first word of it would be the job's failure, hours later.
void Transition::review_missing_parts() {
  Saves& saves = attempt_.saves;
  const bool are_too_many = saves.pending.size() > most_pending_saves;
  if (saves.warned && !are_too_many) return;
  std::string problem;
  if (saves.other_saver && !saves.lead_saved_state &&
      now_ - saves.other_saver->second > missing_part_warning) {
    problem = only_rank_zero_is_kept(state_.placement.tasks[saves.other_saver->first]);
  }
  for (auto& [id, save] : saves.pending) {
    if (save.made.size() == parts_of(id, state_.placement) ||
        now_ - save.since <= missing_part_warning) {
      continue;
    }
    problem = lacks_part(id, state_.placement.tasks[first_missing(save)]);
    if (!are_too_many) break;
    save.failure = problem;
    return close_save(id);
  }
  if (problem.empty() || std::exchange(saves.warned, true)) return;
  announce("missing_part", "no checkpoint is being kept so far: " + problem, true);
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

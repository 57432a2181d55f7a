#include "control/machine/save_rules.hpp"
#include "control/machine/transition.hpp"

// The run's committed checkpoints: which an attempt starts from, and which are kept.
namespace oarlock::control {
namespace {

constexpr Seconds full_disk_horizon{48 * 3600};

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

/// What the run has itself just committed to a URL is not a stranger's for being found there.
/// Otherwise a state with pickled objects would be refused only at the first lost host.
void keep_trust(Choice& choice, std::span<const CheckpointRef> known) {
  const auto keep = [&](CheckpointRef& found) {
    if (!is_url(found.path)) return;
    found.downloaded = std::ranges::none_of(known, [&](const CheckpointRef& one) {
      return !one.downloaded && are_same(one.info, found.info);
    });
  };
  if (choice.chosen) keep(*choice.chosen);
  std::ranges::for_each(choice.checkpoints, keep);
}

}  // namespace

void Transition::choose_checkpoint() {
  Run& run = state_.run;
  // One that is all in memory needs no reading back from the disk.
  const auto is_held = [&](const CheckpointInfo& info) {
    return attempt_.saves.held[info.save] == part_count(info.save.form, info.world_size);
  };
  const bool in_memory = !run.checkpoints.empty() && is_held(run.checkpoints.back().info);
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
  Choice& choice = found.choice;
  for (auto& complaint : choice.complaints) {
    announce("damaged_checkpoint", std::move(complaint), true);
  }
  if (run.cancel_code) return end_run(run.last_failure);
  if (found.failure) {
    return end_run(Failure{{.kind = FailureKind::checkpoint, .summary = *found.failure}});
  }
  keep_trust(choice, run.checkpoints);
  run.checkpoints = std::move(choice.checkpoints);
  run.next_checkpoint = std::max(run.next_checkpoint, choice.next_number);
  run.start = std::move(choice.chosen);
  if (!has_every_host()) return proceed();
  if (run.start && run.restarts == 0) {
    announce("resuming", "starting from " + run.start->path, true);
  }
  begin_attempt();
  // A stricter --keep may be what makes room for the first save.
  if (run.restarts == 0) prune();
}

void Transition::add_checkpoint(const PendingSave& save, const Committed& committed) {
  Saves& saves = attempt_.saves;
  Run& run = state_.run;
  run.checkpoints.push_back({committed.path, save.info});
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
  warn_of_full_disk(committed);
  if (!committed.clashes.empty() && !std::exchange(run.warned_of_clash, true)) {
    announce("clash",
             fmt::format("ranks wrote different contents to {}; loads get the lowest rank's, and "
                         "the others are in {}/clashes",
                         list_briefly(committed.clashes), committed.path),
             true);
  }
}

void Transition::warn_of_full_disk(const Committed& committed) {
  Run& run = state_.run;
  const Retention& retention = run.spec.retention;
  if (!committed.room_left ||
      retention.last.value_or(retention.best ? 1 : INT32_MAX) != INT32_MAX) {
    return;
  }
  if (!run.first_commit) {
    run.first_commit = now_;
    return;
  }
  run.bytes_since_first_commit += committed.size;
  // Until a hundredth of the room has gone, the rate may be only a burst.
  const double share =
      static_cast<double>(run.bytes_since_first_commit) / (*committed.room_left + 1.0);
  if (share < 0.01) return;
  const Seconds left = (now_ - *run.first_commit) / share;
  if (left > state_.job.spec.time_limit.value_or(full_disk_horizon) ||
      std::exchange(run.warned_of_disk, true)) {
    return;
  }
  announce("disk_filling",
           fmt::format("every checkpoint is kept, and at this rate they will fill the {} left on "
                       "their disk in {}; use --keep, --persist-every or --checkpoint-dir",
                       format_bytes(*committed.room_left), format_duration(left)),
           true);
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
    actions_.emplace_back(Prune{checkpoints_folder(run.spec), checkpoint.info.number});
    return true;
  });
}

}  // namespace oarlock::control

#include "control/machine/save_rules.hpp"
#include "control/machine/transition.hpp"

// The run's committed checkpoints: which an attempt starts from, and which are kept.
namespace oarlock::control {
namespace {

constexpr Seconds full_disk_horizon{48 * 3600};
constexpr size_t most_contents_remembered = 10'000;

std::string describe(const DataPositions& positions) {
  std::string text;
  for (const auto& [name, at] : positions) text += fmt::format(" {} {}", at.epoch, at.rows);
  return text;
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
  if (choice.given) run.given = std::move(choice.given);
  if (!has_every_host()) return proceed();
  if (run.start && run.restarts == 0) {
    announce("resuming", "starting from " + run.start->path, true);
  }
  begin_attempt();
  // A stricter --keep may be what makes room for the first save.
  if (run.restarts == 0) prune();
}

// A loop that saves at the top of each epoch begins every attempt by saving what it has loaded.
bool Transition::repeats_start(const PendingSave& save) const {
  const Run& run = state_.run;
  if (run.checkpoints.empty()) return false;
  const CheckpointInfo& before = run.checkpoints.back().info;
  const CheckpointInfo& now = save.info;
  const Scores counters = counters_of(now.scores);
  const bool has_same_step = !counters.empty() && counters == counters_of(before.scores);
  const bool has_same_contents = !save.contents.empty() && save.contents == run.newest_contents;
  return before.save.attempt != now.save.attempt && before.stage == now.stage &&
         (has_same_contents || (has_same_step && before.step == now.step)) &&
         before.datasets == now.datasets;
}

void Transition::warn_of_scores(const CheckpointInfo& info) {
  Run& run = state_.run;
  const auto& best = run.spec.retention.best;
  if (!best) return;
  const std::string remedy = is_folder(info.save.form)
                                 ? fmt::format("checkpoint_dir(scores={{'{}': ...}})", best->metric)
                                 : fmt::format("save_checkpoint({}=..., ...)", best->metric);
  if (!info.scores.contains(best->metric) && !std::exchange(run.warned_of_score, true)) {
    announce("no_score",
             fmt::format("checkpoint {} cannot be ranked: it saved no number named '{}', and "
                         "none was reported since the save before",
                         info.number, best->metric),
             true);
  }
  if (std::ranges::count(info.doubtful_scores, best->metric) > 0 &&
      !std::exchange(run.warned_of_order, true)) {
    announce("doubtful_score",
             fmt::format("'{}' was first reported after a save, so each number may belong to the "
                         "checkpoint before it or the one after; none will be deleted or named "
                         "the best. Give the score in the save: {}",
                         best->metric, remedy),
             true);
  }
}

void Transition::add_checkpoint(const PendingSave& save, const Committed& committed) {
  Saves& saves = attempt_.saves;
  Run& run = state_.run;
  const auto& best = run.spec.retention.best;
  if (run.first_saved_in.size() > most_contents_remembered) run.first_saved_in.clear();
  const int attempt = save.info.save.attempt;
  const size_t hash = std::hash<std::string>()(save.contents + describe(save.info.datasets));
  const bool was_saved_before =
      run.first_saved_in.try_emplace(hash, attempt).first->second != attempt;
  if (!repeats_start(save)) {
    if (!was_saved_before) run.restarts_without_checkpoint = 0;
  } else if (const CheckpointInfo& before = run.checkpoints.back().info;
             save.contents == run.newest_contents &&
             !(best && before.scores.contains(best->metric))) {
    run.repeated.insert(before.number);
  }
  run.newest_contents = save.contents;
  run.checkpoints.push_back({committed.path, save.info});
  saves.last_committed = std::max(saves.last_committed, save.order);
  warn_of_scores(save.info);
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
  const Retention& retention = run.spec.retention;
  if (retention.last.value_or(retention.best ? 1 : INT32_MAX) == INT32_MAX) return;
  std::vector<CheckpointRef> distinct;
  if (!run.repeated.empty()) {
    std::ranges::copy_if(run.checkpoints, std::back_inserter(distinct),
                         [&](const auto& one) { return !run.repeated.contains(one.info.number); });
  }
  auto kept = retained(run.repeated.empty() ? run.checkpoints : distinct, run.spec.retention);
  if (!attempt_.record.ended) {
    // A slow rank may be about to load it.
    std::map<std::string_view, int64_t> starts;
    for (const auto& one : run.checkpoints) {
      if (run.start && run.start->own && one.info.number <= run.start->info.number) {
        starts[one.info.stage] = one.info.number;
      }
    }
    for (const auto& [stage, number] : starts) kept.insert(number);
    for (const auto& [task, number] : attempt_.saves.in_use) kept.insert(number);
  }
  std::erase_if(run.checkpoints, [&](const CheckpointRef& checkpoint) {
    if (kept.contains(checkpoint.info.number)) return false;
    run.repeated.erase(checkpoint.info.number);
    actions_.emplace_back(Prune{checkpoints_folder(run.spec), checkpoint.info.number});
    return true;
  });
}

}  // namespace oarlock::control

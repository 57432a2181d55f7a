#include "checkpoint/chooser.hpp"

#include <ranges>

namespace oarlock::checkpoint {
namespace {

bool share_history(const CheckpointInfo& one, const CheckpointInfo& other) {
  Lineage ones;
  Lineage others;
  add_to_lineage(ones, one);
  add_to_lineage(others, other);
  return std::ranges::any_of(ones, [&](const auto& entry) { return others.contains(entry.first); });
}

}  // namespace

Chooser::Chooser(CatalogStore& store, CatalogStore* mirror, const Retries& retries,
                 const std::set<int64_t>& pruned, Choice& choice)
    : store_(store),
      mirror_(mirror),
      retries_(retries),
      choice_(choice),
      here_(retries.run([&] { return list_numbers(store); })) {
  if (!here_.empty()) choice_.next_number = *here_.rbegin() + 1;
  for (const int64_t number : pruned) here_.erase(number);
}

void Chooser::choose(const Retention& retention, bool resumes, Lineage& lineage) {
  const auto ours = newest_in(store_, here_);
  if (ours) add_to_lineage(lineage, *ours);
  if (mirror_ != nullptr && resumes) {
    mirrored_ = retries_.run([&] { return list_numbers(*mirror_); });
    if (const auto theirs = newest_in(*mirror_, mirrored_)) {
      if (ours) settle_fork(*ours, *theirs);
      add_to_lineage(lineage, *theirs);
      choice_.next_number = std::max(choice_.next_number, theirs->number + 1);
    }
  }
  std::set<int64_t, std::greater<>> all(here_.begin(), here_.end());
  all.insert(mirrored_.begin(), mirrored_.end());
  for (const int64_t number : all) {
    choice_.chosen = obtain(number, true);
    if (choice_.chosen) return add_older(retention, resumes);
  }
  if (!any_damaged_) return;
  throw CheckpointError(
      fmt::format("every checkpoint in {}{} is damaged; move them away to start afresh",
                  store_.locate(""), mirror_ != nullptr ? " and " + mirror_->locate("") : ""));
}

std::optional<CheckpointInfo> Chooser::info_in(CatalogStore& store, int64_t number) {
  std::optional<Manifest> manifest;
  read_from(store.locate(checkpoint_name(number)), retries_,
            [&] { manifest = try_read_manifest(store, number); });
  return manifest ? std::optional(manifest->checkpoint) : std::nullopt;
}

std::optional<CheckpointInfo> Chooser::newest_in(CatalogStore& store,
                                                 const std::set<int64_t>& numbers) {
  for (const int64_t number : std::views::reverse(numbers)) {
    if (auto info = info_in(store, number)) return info;
  }
  return std::nullopt;
}

// A machine that goes away before its last uploads leaves checkpoints that the next never knew of.
void Chooser::settle_fork(const CheckpointInfo& ours, const CheckpointInfo& theirs) {
  // Format 1 names no controller, so there a fork shows only as two checkpoints of one number.
  const auto is_in_mirrors_line = [&](const CheckpointInfo& info) {
    const auto twin = info_in(*mirror_, info.number);
    return supersedes(theirs, info) && (!twin || are_same(*twin, info));
  };
  const auto twin = info_in(store_, theirs.number);
  if (supersedes(ours, theirs) && (!twin || are_same(*twin, theirs))) return;
  if (is_in_mirrors_line(ours)) return;
  if (theirs.time <= ours.time || !share_history(ours, theirs)) {
    throw CheckpointError(fmt::format(
        "{} and {} come from different runs, and neither went on from the other; move {} away to "
        "go on from the mirror, or name another --checkpoint-url to go on from here",
        store_.locate(checkpoint_name(ours.number)),
        mirror_->locate(checkpoint_name(theirs.number)), store_.locate("")));
  }
  const std::string aside = "set-aside-" + os::random_hex(8);
  while (!here_.empty()) {
    const auto info = info_in(store_, *here_.rbegin());
    if (info && is_in_mirrors_line(*info)) break;
    const std::string name = checkpoint_name(here_.extract(std::prev(here_.end())).value());
    retries_.run([&] { store_.move(name, fmt::format("{}/{}", aside, name)); });
  }
  choice_.complaints.push_back(fmt::format(
      "the job has since run elsewhere, from an earlier checkpoint than this machine's last; it "
      "goes on from that later work, and those that the mirror never had are now in {}",
      store_.locate(aside)));
}

std::optional<CheckpointRef> Chooser::obtain(int64_t number, bool thorough) {
  const std::string name = checkpoint_name(number);
  if (!here_.contains(number)) return download(number);
  if (!retries_.run([&] { return is_committed(store_, number); })) {
    // A commit or a removal was cut short.
    retries_.run([&] { store_.remove(name); });
    return std::nullopt;
  }
  try {
    const auto folder = store_.folder();
    return CheckpointRef{store_.locate(name), verify(store_, name, thorough, retries_).checkpoint,
                         true, !folder || fs::exists(*folder / name / downloaded_marker)};
  } catch (const Damage& error) {
    any_damaged_ = true;
    auto repaired = download(number);
    choice_.complaints.push_back(fmt::format(
        "{}; {}", error.what(), repaired ? "the mirror's copy has replaced it" : "skipping it"));
    return repaired;
  }
}

std::optional<CheckpointRef> Chooser::download(int64_t number) {
  const std::string name = checkpoint_name(number);
  bool is_there = false;
  if (mirror_ != nullptr) {
    read_from(mirror_->locate(name), retries_,
              [&] { is_there = mirror_->size(name + "/" + manifest_name).has_value(); });
  }
  if (!is_there) return std::nullopt;
  try {
    const fs::path path = download_checkpoint(*mirror_, name, store_.folder().value(), retries_);
    return CheckpointRef{path, verify(path, false).checkpoint, true, true};
  } catch (const Damage& error) {
    any_damaged_ = true;
    choice_.complaints.push_back(fmt::format("{}; skipping it", error.what()));
    return std::nullopt;
  }
}

void Chooser::add_older(const Retention& retention, bool resumes) {
  const CheckpointRef& chosen = choice_.chosen.value();
  const bool keeps_all = retention.last.value_or(retention.best ? 1 : INT32_MAX) == INT32_MAX;
  std::set<int64_t> wanted = here_;
  if (!keeps_all || chosen.info.run_has_stages) {
    // The job then counts the mirror's too, and prunes them in their turn.
    std::vector<CheckpointRef> listed;
    for (const int64_t number : mirrored_) {
      if (number >= chosen.info.number || (!here_.empty() && number <= *here_.rbegin())) continue;
      if (const auto info = info_in(*mirror_, number)) listed.push_back({.info = *info});
    }
    listed.push_back(chosen);
    // Each stage goes on from its own newest.
    wanted.merge(retained(listed, keeps_all ? Retention{.last = 1} : retention));
  }
  for (const int64_t number : wanted) {
    if (number >= chosen.info.number) break;
    try {
      // A damaged one must not be kept as the best in place of one that is whole.
      auto older = obtain(number, resumes && retention.best && !keeps_all);
      if (older) choice_.checkpoints.push_back(std::move(*older));
    } catch (const CheckpointError&) {  // NOLINT(bugprone-empty-catch)
      // An old one that cannot be read is not needed now, and is not pruned.
    }
  }
  choice_.checkpoints.push_back(chosen);
}

}  // namespace oarlock::checkpoint

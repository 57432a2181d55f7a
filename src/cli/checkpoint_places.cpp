#include "cli/checkpoint_places.hpp"

#include "checkpoint/folder_store.hpp"
#include "checkpoint/listing.hpp"
#include "checkpoint/url_store.hpp"

namespace oarlock::cli {
namespace {

constexpr const char* lock_name = ".lock";

/// Returns whether it holds checkpoints.
bool check_place(const JobSpec& spec, std::string_view option, const std::string& place) {
  if (place.empty()) return false;
  bool holds = false;
  try {
    const auto store = checkpoint::open_store(place);
    holds = checkpoint::holds_checkpoints(*store);
    if (!holds || spec.run.resume) store->probe();
  } catch (const std::runtime_error& error) {
    refuse("{}: cannot use {}: {}", option, place, error.what());
  }
  if (!holds || spec.run.resume) return holds;
  refuse("{}: {} holds checkpoints already; {}choose another", option, place,
         spec.owned ? "" : "add -n NAME --resume to go on from them, or ");
}

}  // namespace

bool check_checkpoint_places(JobSpec& spec, const std::optional<store::JobFolder>& earlier) {
  RunSpec& run = spec.run;
  std::string& folder = run.checkpoint_dir;
  if (!folder.empty() && spec.owned)
    refuse("checkpoint_dir: a Trainer's checkpoints go to its logdir");
  if (!folder.empty() && !is_url(folder)) folder = fs::weakly_canonical(fs::absolute(folder));
  bool has_own = false;
  if (earlier) {
    const std::string before = earlier->read_record().spec.run.checkpoint_dir;
    if (folder.empty()) folder = before;
    if (folder == before && !folder.empty() && !is_url(folder) &&
        !fs::exists(fs::path(folder) / lock_name)) {
      refuse(
          "--checkpoint-dir: {} is not as job {} left it; mount its disk, or delete the job to "
          "start afresh",
          folder, spec.name);
    }
    if (folder != before || folder.empty()) {
      has_own = checkpoint::holds_checkpoints(*checkpoint::open_store(earlier->checkpoints(0)));
    }
    if (folder != before && has_own) {
      refuse("--checkpoint-dir: the checkpoints of job {} are in {}; move them to {} first",
             spec.name, before.empty() ? earlier->checkpoints(0) : before, folder);
    }
  }
  if (is_url(folder) && !run.checkpoint_url.empty()) {
    refuse("--checkpoint-url mirrors a folder, and --checkpoint-dir is a URL; give only one");
  }
  has_own |= check_place(spec, "--checkpoint-dir", folder);
  has_own |= check_place(spec, "--checkpoint-url", run.checkpoint_url);
  return has_own;
}

void link_checkpoint_dir(const RunSpec& run, const store::JobFolder& job) {
  const fs::path usual = job.path() / "checkpoints";
  std::error_code missing;
  if (run.checkpoint_dir.empty() || fs::equivalent(usual, run.checkpoint_dir, missing)) return;
  // It holds no checkpoint, but may hold what was set aside.
  if (fs::is_directory(fs::symlink_status(usual)) && !fs::is_empty(usual)) {
    fs::rename(usual, job.path() / ("checkpoints-" + os::random_hex(8)));
  }
  fs::remove(usual);
  if (is_url(run.checkpoint_dir)) {
    return os::replace_file(usual, run.checkpoint_dir, os::Durability::synced);
  }
  // Anyone may have written those that are there already, so their pickles need trust.
  checkpoint::FolderStore store(run.checkpoint_dir);
  for (const int64_t number : checkpoint::list_numbers(store)) {
    store.write_text(checkpoint::checkpoint_name(number) + "/" + checkpoint::downloaded_marker, "");
  }
  fs::create_directory_symlink(run.checkpoint_dir, usual);
}

os::Fd lock_checkpoint_dir(const RunSpec& run) {
  if (run.checkpoint_dir.empty() || is_url(run.checkpoint_dir)) return {};
  auto lock = os::try_lock(fs::path(run.checkpoint_dir) / lock_name);
  if (!lock)
    refuse("--checkpoint-dir: another job is using {}; choose another", run.checkpoint_dir);
  return std::move(*lock);
}

}  // namespace oarlock::cli

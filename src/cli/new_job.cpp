#include "cli/new_job.hpp"

#include <unistd.h>

#include <algorithm>

#include "checkpoint/catalog.hpp"
#include "cli/job_settings.hpp"
#include "cli/preflight.hpp"
#include "os/machine.hpp"
#include "package/code_copy.hpp"
#include "package/held_folder.hpp"
#include "package/packages.hpp"
#include "package/storage.hpp"

namespace oarlock::cli {
namespace {

/// Holds what is gathered for a job until it has a folder, on the same disk.
class Intake {
 public:
  Intake() = default;
  Intake(const Intake&) = delete;
  Intake& operator=(const Intake&) = delete;
  ~Intake() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  fs::path place_for(const fs::path& name) {
    if (!hold_) {
      // What a submission that was interrupted had downloaded.
      package::remove_idle_folders(store::make_private_folder(folder_.parent_path()),
                                   [](const fs::path&) { return true; });
      hold_ = package::hold_folder(folder_);
    }
    return folder_ / name;
  }

  void move_into(const store::JobFolder& job) const {
    if (!fs::exists(folder_)) return;
    for (const auto& part : {job.packages(), job.given()}) {
      if (!fs::exists(folder_ / part.filename())) continue;
      fs::remove_all(part);
      fs::rename(folder_ / part.filename(), part);
    }
    for (const auto& [number, path] : checkpoint::list_checkpoints(folder_ / "checkpoints")) {
      fs::create_directories(job.path() / "checkpoints");
      fs::rename(path, job.path() / "checkpoints" / path.filename());
    }
  }

 private:
  fs::path folder_ = store::home() / "intake" / os::random_hex(12);
  os::Fd hold_;
};

int64_t newest_number(const fs::path& checkpoints) {
  const auto listed = checkpoint::list_checkpoints(checkpoints);
  return listed.empty() ? 0 : listed.rbegin()->first;
}

// For a quick answer. Loading checks again, since a manifest could lie.
void require_trust(const RunSpec& run, const std::optional<fs::path>& fetched,
                   const std::string& url) {
  if (fetched && !run.trust && checkpoint::read_manifest(*fetched).checkpoint.pickled) {
    refuse("{}", checkpoint::untrusted(url));
  }
}

/// Returns whether the job has a checkpoint of its own, here or in its mirror.
bool fetch_from_mirror(const JobSpec& spec, const std::optional<store::JobFolder>& earlier,
                       Intake& intake) {
  const RunSpec& run = spec.run;
  const int64_t newest_here = earlier ? newest_number(earlier->path() / "checkpoints") : 0;
  if (run.checkpoint_url.empty()) return newest_here > 0;
  try {
    package::Storage storage;
    if (run.resume) {
      const auto fetched = storage.fetch_checkpoint(run.checkpoint_url,
                                                    intake.place_for("checkpoints"), newest_here);
      require_trust(run, fetched, run.checkpoint_url);
      if (fetched) storage.fetch_retained(run.checkpoint_url, *fetched, run.retention, newest_here);
      return fetched || newest_here > 0;
    }
    if (!storage.holds_checkpoints(run.checkpoint_url)) return false;
  } catch (const std::runtime_error& error) {
    refuse("--checkpoint-url: cannot use {}: {}", run.checkpoint_url, error.what());
  }
  refuse("--checkpoint-url: {} holds checkpoints already; {}choose another", run.checkpoint_url,
         spec.owned ? "" : "add -n NAME --resume to go on from them, or ");
}

/// Returns the name of the checkpoint that it downloaded, if it did.
std::optional<fs::path> settle_start(RunSpec& run, Intake& intake) {
  const std::string url = run.from_checkpoint;
  if (is_url(url)) {
    try {
      run.from_checkpoint =
          package::Storage().fetch_checkpoint(url, intake.place_for("given")).value_or("");
    } catch (const std::runtime_error& error) {
      refuse("--from-checkpoint: cannot use {}: {}", url, error.what());
    }
    if (run.from_checkpoint.empty()) refuse("there is no checkpoint at {}", url);
    require_trust(run, run.from_checkpoint, url);
    return fs::path(run.from_checkpoint).filename();
  }
  std::vector<std::string> complaints;
  checkpoint::settle_given(run, complaints);
  for (const auto& complaint : complaints) fmt::print(stderr, "oarlock: {}\n", complaint);
  return std::nullopt;
}

std::optional<package::CodeCopy> settle_code(JobSpec& spec, bool module_is_supplied) {
  CodeSpec& code = spec.code;
  if (module_is_supplied && code.root.empty()) return package::CodeCopy::of_nothing(spec);
  if (code.copied || spec.cluster.engine != EngineKind::local) return package::CodeCopy(spec);
  if (!code.root.empty()) {
    if (!fs::is_directory(code.root)) refuse("{} is not a folder", code.root);
    code.copy = fs::canonical(code.root);
    if (spec.run.program.kind == ProgramKind::module && !spec.owned) code.python_path = {"."};
  }
  return std::nullopt;
}

void mention_ignored(std::span<const Setting> settings) {
  std::vector<std::string> flags;
  for (const auto& setting : settings) {
    const std::string name = "--" + setting.option;
    if (find_option(setting.option)->origin == Origin::ignored &&
        std::ranges::find(flags, name) == flags.end()) {
      flags.push_back(name);
    }
  }
  if (flags.empty()) return;
  fmt::print(stderr,
             "oarlock: the job uses your own machines and Python, so there is no cloud region or "
             "runtime for {} to choose\n",
             join(flags, ", "));
}

}  // namespace

JobRecord describe_new_job(std::vector<Setting> settings, Program program) {
  std::vector<Setting> with_defaults = settings;
  if (const auto time = os::variable("OARLOCK_KEEP_WARM"); time && !time->empty()) {
    with_defaults.insert(with_defaults.begin(), {"keep-warm", *time, "OARLOCK_KEEP_WARM"});
  }
  JobSpec spec = make_spec(with_defaults, std::move(program),
                           {os::usable_cores(), static_cast<int>(os::gpus().size())});
  if (has_setting(settings, "keep-warm") && spec.cluster.engine != EngineKind::local) {
    refuse("--keep-warm is for a job that runs on this machine alone; leave it out");
  }
  // A relative home means what it did before the move.
  if (!spec.working_folder.empty()) setenv("OARLOCK_HOME", store::home().c_str(), 1);
  if (!spec.working_folder.empty() && chdir(spec.working_folder.c_str()) != 0) {
    refuse("cannot enter the job's working folder, {}: {}", spec.working_folder,
           std::generic_category().message(errno));
  }
  spec.working_folder = fs::current_path();
  if (spec.ml_engine) spec.tf_config_members = ml_engine_members(spec, settings);
  return {.spec = std::move(spec),
          .settings = std::move(settings),
          .created = std::chrono::system_clock::now(),
          .controller_pid = getpid(),
          .controller_host = os::host_name()};
}

store::HeldJob make_job(JobRecord& record, Kept kept) {
  JobSpec& spec = record.spec;
  const auto earlier = spec.run.resume ? store::JobFolder::find(spec.name) : std::nullopt;
  // Said before anything is downloaded. Only making the folder decides a race for the name.
  store::JobFolder::check_available(spec);
  if (!kept.code || !spec.code.copied) check_program(spec);
  check_job(spec);

  Intake intake;
  const bool gathers = !kept.packages && package::needs_packages(spec);
  const bool module_is_supplied =
      gathers && package::gather_packages(spec, intake.place_for("packages"),
                                          earlier ? earlier->packages() : "");
  const auto code = kept.code ? std::nullopt : settle_code(spec, module_is_supplied);
  const bool has_own = fetch_from_mirror(spec, earlier, intake);
  // A job that has checkpoints of its own no longer needs the one that it began from.
  const auto downloaded = has_own ? std::nullopt : settle_start(spec.run, intake);
  check_output_folders(spec);
  mention_ignored(record.settings);

  const auto furnish = [&](const store::JobFolder& folder) {
    if (code) code->write(folder.code());
    intake.move_into(folder);
    if (!spec.owned) return;
    if (!spec.logdir.empty()) {
      return fs::create_directory_symlink(fs::canonical(spec.logdir), folder.logdir_link());
    }
    fs::create_directory(folder.logdir_link());
  };
  store::HeldJob job =
      earlier ? earlier->resume(record, furnish) : store::JobFolder::create(record, furnish);
  if (downloaded) spec.run.from_checkpoint = job.folder.given() / *downloaded;
  return job;
}

}  // namespace oarlock::cli

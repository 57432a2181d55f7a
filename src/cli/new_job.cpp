#include "cli/new_job.hpp"

#include <unistd.h>

#include <algorithm>

#include "checkpoint/given.hpp"
#include "cli/checkpoint_places.hpp"
#include "cli/job_settings.hpp"
#include "cli/preflight.hpp"
#include "os/machine.hpp"
#include "package/code_copy.hpp"
#include "package/held_folder.hpp"
#include "package/packages.hpp"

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
  }

 private:
  fs::path folder_ = store::home() / "intake" / os::random_hex(12);
  os::Fd hold_;
};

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
  const bool has_own = check_checkpoint_places(spec, earlier);
  const auto code = kept.code ? std::nullopt : settle_code(spec, module_is_supplied);
  os::Fd checkpoint_dir_lock = lock_checkpoint_dir(spec.run);
  bool downloaded = false;
  os::Fd given_pin;
  // A job that has checkpoints of its own no longer needs the one that it began from.
  if (!has_own) {
    given_pin = checkpoint::settle_given(spec.run, [&] {
      downloaded = true;
      return intake.place_for("given");
    });
  }
  check_output_folders(spec);
  mention_ignored(record.settings);

  const auto furnish = [&](const store::JobFolder& folder) {
    if (code) code->write(folder.code());
    intake.move_into(folder);
    link_checkpoint_dir(spec.run, folder);
    if (!spec.owned) return;
    if (!spec.logdir.empty()) {
      return fs::create_directory_symlink(fs::canonical(spec.logdir), folder.logdir_link());
    }
    fs::create_directory(folder.logdir_link());
  };
  store::HeldJob job =
      earlier ? earlier->resume(record, furnish) : store::JobFolder::create(record, furnish);
  if (downloaded) {
    spec.run.from_checkpoint = job.folder.given() / fs::path(spec.run.from_checkpoint).filename();
  }
  job.given_pin = std::move(given_pin);
  job.checkpoint_dir_lock = std::move(checkpoint_dir_lock);
  return job;
}

}  // namespace oarlock::cli

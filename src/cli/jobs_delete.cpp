#include "checkpoint/folder_store.hpp"
#include "checkpoint/listing.hpp"
#include "cli/commands.hpp"
#include "package/environments.hpp"

namespace oarlock::cli {
namespace {

size_t count_in(const fs::path& run) {
  // A --checkpoint-dir is only linked to, and stays.
  if (fs::is_symlink(run / "checkpoints")) return 0;
  checkpoint::FolderStore store(run / "checkpoints");
  return checkpoint::list_numbers(store).size();
}

size_t count_checkpoints(const store::JobFolder& job) {
  size_t count = count_in(job.path());
  // A logdir of the user's own is only linked to, and stays.
  if (!fs::is_directory(fs::symlink_status(job.logdir_link()))) return count;
  for (const auto& run : fs::directory_iterator(job.logdir_link())) {
    count += count_in(run.path());
  }
  return count;
}

JobSpec spec_if_readable(const store::JobFolder& job) {
  try {
    return job.read_record().spec;
  } catch (const std::runtime_error&) {
    // A job with a damaged record is one that people want to delete.
    return {};
  }
}

void check_deletable(const store::JobFolder& job, const JobSpec& spec, bool force) {
  const auto require_outside = [&](std::string_view option, const fs::path& folder) {
    std::error_code missing;
    const fs::path real = fs::canonical(folder, missing);
    if (!missing && os::is_contained(real.lexically_relative(fs::canonical(job.path())))) {
      refuse("the {} of job {} is inside the job's own folder; move {} away first", option,
             job.name(), real.string());
    }
  };
  if (has_local_job_dir(spec)) {
    require_outside("--job-dir", fs::path(spec.working_folder) / spec.job_dir);
  }
  if (!spec.run.checkpoint_dir.empty()) {
    require_outside("--checkpoint-dir", spec.run.checkpoint_dir);
  }
  if (force) return;
  if (const size_t count = count_checkpoints(job)) {
    refuse("job {} has {}; add --force to delete it all the same", job.name(),
           counted(count, "checkpoint"));
  }
  if (fs::exists(job.outputs())) {
    refuse("job {} holds files from other hosts in {}; add --force to delete it all the same",
           job.name(), job.outputs().string());
  }
}

}  // namespace

int jobs_delete(Arguments arguments) {
  const Parsed parsed =
      parse({.command = "oarlock jobs delete",
             .usage = "JOB... [options]",
             .summary = "Remove jobs that have ended: their records, logs, code "
                        "and checkpoints, but never --job-dir or --checkpoint-dir.",
             .examples = "  oarlock jobs delete digits --force",
             .options = {flag("force", 0, "", "Even if they have checkpoints")}},
            arguments);
  if (parsed.words.empty()) job_name(parsed);
  // All are checked first, so that a refusal deletes nothing.
  std::vector<store::HeldJob> held;
  std::set<std::string> packages;
  for (const auto& name : std::set(parsed.words.begin(), parsed.words.end())) {
    held.push_back(store::JobFolder::open(name).hold(
        fmt::format("; `oarlock jobs cancel {}` stops it", name)));
    const JobSpec spec = spec_if_readable(held.back().folder);
    check_deletable(held.back().folder, spec, parsed.has("force"));
    packages.insert(spec.packages.digest);
  }
  for (const auto& job : held) {
    job.folder.remove();
    fmt::print(stderr, "oarlock: deleted job {}\n", job.folder.name());
  }
  package::remove_environments(std::move(packages));
  return 0;
}

}  // namespace oarlock::cli

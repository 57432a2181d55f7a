#include "checkpoint/given.hpp"

#include <unistd.h>

#include "checkpoint/folder_store.hpp"
#include "checkpoint/url_store.hpp"
#include "store/job_folder.hpp"

namespace oarlock::checkpoint {
namespace {

bool lies_within(const fs::path& path, const fs::path& folder) {
  std::error_code error;
  const fs::path real = fs::canonical(folder, error);
  return !error && os::is_contained(fs::canonical(path, error).lexically_relative(real)) && !error;
}

/// Calls `take` with the store's checkpoints, newest first, until one is not damaged. Returns
/// whether it has any.
bool take_newest_whole(CatalogStore& store, const std::function<void(const std::string&)>& take) {
  std::set<int64_t> passed;
  bool any_damaged = false;
  while (true) {
    // It is listed each time, since a running job may have pruned one and committed another.
    auto numbers = list_numbers(store);
    std::erase_if(numbers, [&](int64_t number) { return passed.contains(number); });
    if (numbers.empty()) break;
    const int64_t number = *passed.insert(*numbers.rbegin()).first;
    try {
      if (!is_committed(store, number)) continue;
      take(checkpoint_name(number));
      return true;
    } catch (const Damage& error) {
      if (!list_numbers(store).contains(number) || !is_committed(store, number)) continue;
      any_damaged = true;
      os::write_all(STDERR_FILENO, fmt::format("oarlock: {}; skipping it\n", error.what()));
    }
  }
  if (!any_damaged) return false;
  throw CheckpointError(fmt::format("every checkpoint in {} is damaged", store.locate("")));
}

Resolved pin_and_verify(const fs::path& checkpoint, bool thorough) {
  os::Fd pinned = pin(checkpoint);
  return {{checkpoint, verify(checkpoint, thorough).checkpoint, false}, std::move(pinned)};
}

fs::path download_given(const std::string& url, const fs::path& folder) {
  UrlStore store(url);
  fs::path path;
  const auto take = [&](const auto& name) { path = download_checkpoint(store, name, folder); };
  try {
    if (!take_newest_whole(store, take) && store.size(manifest_name)) take("");
  } catch (const std::runtime_error& error) {
    refuse("--from-checkpoint: cannot use {}: {}", url, error.what());
  }
  if (path.empty()) refuse("there is no checkpoint at {}", url);
  return path;
}

/// A path or a URL.
std::string place_named(const std::string& name) {
  if (is_url(name)) return name;
  const fs::path path = name;
  const auto job = store::JobFolder::find(name);
  if (!job) {
    if (!fs::exists(path)) refuse("there is no checkpoint at {}, and no job of that name", name);
    return name;
  }
  if (fs::exists(path / manifest_name) || fs::exists(path / "checkpoints")) {
    refuse("{0} is both a job and a folder of checkpoints; write ./{0} or {1}", name,
           job->path().string());
  }
  const auto attempts = job->read_attempts();
  const int run = attempts.empty() ? 0 : attempts.back().run;
  return is_url(job->checkpoints(run)) ? job->checkpoints(run) : job->run_folder(run).string();
}

}  // namespace

Resolved resolve(const fs::path& path) {
  if (!fs::exists(path)) {
    throw CheckpointError(fmt::format("there is no checkpoint at {}", path.string()));
  }
  const fs::path real = fs::canonical(path);
  if (fs::exists(real / manifest_name)) return pin_and_verify(real, false);
  FolderStore store(fs::exists(real / "checkpoints") ? fs::canonical(real / "checkpoints") : real);
  Resolved newest;
  if (take_newest_whole(store, [&](const std::string& name) {
        newest = pin_and_verify(store.locate(name), true);
      })) {
    return newest;
  }
  throw CheckpointError(fmt::format("{} holds no Oarlock checkpoint: name a folder such as {}",
                                    path.string(), checkpoint_name(1)));
}

os::Fd settle_given(RunSpec& run, const std::function<fs::path()>& downloads) {
  if (run.from_checkpoint.empty()) return {};
  const std::string place = place_named(run.from_checkpoint);
  if (is_url(place) && !downloads) {
    refuse("{} is in remote storage; download it, and name its folder", place);
  }
  try {
    auto [given, pinned] =
        resolve(is_url(place) ? download_given(place, downloads()) : fs::path(place));
    run.from_checkpoint = given.path;
    run.trust |= is_own(given);
    if (given.info.pickled && !run.trust)
      refuse("{}", untrusted(is_url(place) ? place : given.path));
    return std::move(pinned);
  } catch (const CheckpointError& error) {
    refuse("{}", error.what());
  }
}

std::string untrusted(std::string_view subject) {
  return fmt::format(
      "{} holds pickled objects, which can run any code when loaded, and does not come from one of "
      "your own jobs; if you trust its source, pass --trust or trust=True",
      subject);
}

bool is_own(const CheckpointRef& checkpoint) {
  const auto job = store::JobFolder::find(checkpoint.info.job);
  return job && !fs::exists(fs::path(checkpoint.path) / downloaded_marker) &&
         (lies_within(checkpoint.path, job->path() / "checkpoints") ||
          lies_within(checkpoint.path, job->logdir_link()));
}

}  // namespace oarlock::checkpoint

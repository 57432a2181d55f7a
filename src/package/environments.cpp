#include "package/environments.hpp"

#include "checkpoint/format/checksum.hpp"
#include "package/held_folder.hpp"
#include "store/job_folder.hpp"

namespace oarlock::package {
namespace {

constexpr std::chrono::days longest_unused{30};

fs::path all_environments() { return store::home() / "environments"; }

}  // namespace

fs::path environment_folder(const std::string& digest, const std::string& python) {
  // The link's target too, since one path may come to name another version.
  const std::string interpreter = fmt::format("{}\n{}", python, fs::canonical(python).string());
  return all_environments() / fmt::format("{}-{}", digest, checkpoint::checksum(interpreter));
}

void remove_stale_environments() {
  remove_idle_folders(all_environments(), [](const fs::path& folder) {
    return fs::last_write_time(folder) < fs::file_time_type::clock::now() - longest_unused;
  });
}

void remove_environments(std::set<std::string> digests) {
  digests.erase("");
  if (digests.empty()) return;
  for (const auto& job : store::JobFolder::all()) {
    try {
      digests.erase(job.read_record().spec.packages.digest);
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
      // A job with a damaged record cannot run again.
    }
  }
  remove_idle_folders(all_environments(), [&](const fs::path& folder) {
    const std::string name = folder.filename();
    return digests.contains(name.substr(0, name.find('-')));
  });
}

}  // namespace oarlock::package

#include "agent/package_install.hpp"

#include "os/installation.hpp"
#include "os/memory.hpp"
#include "package/environments.hpp"
#include "package/held_folder.hpp"

namespace oarlock::agent {

PackageInstall::PackageInstall(const JobSpec& spec, std::string base_python)
    : spec_(spec),
      base_python_(std::move(base_python)),
      folder_(package::environment_folder(spec.packages.digest, base_python_)),
      hold_(package::hold_folder(folder_)) {}

void PackageInstall::start(os::Environment environment, Done done) {
  // pip would take whatever lies on these for installed, and they differ between jobs.
  environment.erase("PYTHONPATH");
  for (const auto* elsewhere : {"PIP_TARGET", "PIP_PREFIX", "PIP_ROOT"}) {
    environment.erase(elsewhere);
  }
  sweep_ = os::start_thread(package::remove_stale_environments);
  output_ = os::make_shared_memory("pip", 0);
  done_ = std::move(done);
  pid_ = os::spawn({.arguments = {base_python_, os::installation().package / "_packages/install.py",
                                  environment_root(), marker(), spec_.packages.folder,
                                  spec_.packages.of_code ? spec_.code.copy : ""},
                    .environment = os::assignments(environment),
                    .output = output_.get(),
                    .errors = output_.get()});
}

void PackageInstall::on_reaped(const os::Reaped& end) {
  if (end.pid != pid_) return;
  pid_ = 0;
  if (is_ready()) return done_(std::nullopt);
  constexpr size_t most_shown = 8192;
  const auto said = os::Mapping::read_only(output_.get(), os::file_size(output_.get()));
  done_(std::string(
      said.text().substr(said.text().size() - std::min(most_shown, said.text().size()))));
}

}  // namespace oarlock::agent

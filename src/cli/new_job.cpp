#include "cli/new_job.hpp"

#include <unistd.h>

#include <algorithm>

#include "checkpoint/catalog.hpp"
#include "engines/gpu_assignment.hpp"
#include "os/machine.hpp"
#include "os/process.hpp"
#include "store/job_folder.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {
namespace {

void check_executable(const JobSpec& spec, const std::string& name) {
  const auto own_path = spec.environment.find("PATH");
  const auto path = own_path != spec.environment.end()
                        ? own_path->second
                        : os::variable("PATH").value_or("/usr/bin:/bin");
  if (os::find_program(name, path)) return;
  if (!fs::is_regular_file(name)) refuse("there is no program named {}", name);
  if (access(name.c_str(), X_OK) != 0)
    refuse("{} is not executable; try `chmod +x {}`", name, name);
  refuse("there is no program named {} on the PATH; write ./{} for the one in this folder", name,
         name);
}

void check_program(const JobSpec& spec) {
  const Program& program = spec.run.program;
  if (program.kind == ProgramKind::executable) return check_executable(spec, program.target);
  if (!spec.python.empty()) check_executable(spec, spec.python);
  if (program.kind == ProgramKind::module) {
    if (program.target.ends_with(".py") && fs::exists(program.target)) {
      refuse("-m takes a module's name; leave -m out to run the script {}", program.target);
    }
  } else if (access(program.target.c_str(), R_OK) != 0) {
    const std::string reason = std::generic_category().message(errno);
    const bool is_program =
        os::find_program(program.target, os::variable("PATH").value_or("")).has_value();
    refuse("cannot read the script {}: {}{}", program.target, reason,
           is_program ? "; add --no-python to run the program of that name" : "");
  }
}

// Records and messages are JSON, which would quietly change such bytes.
void check_text(const JobSpec& spec) {
  try {
    static_cast<void>(Json(spec).dump());
  } catch (const Json::type_error&) {
    refuse(
        "an argument, or the current folder's name, is not valid UTF-8; rename the file or pass it "
        "in a variable");
  }
}

}  // namespace

void require_writable_folder(std::string_view option, const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) refuse("{}: cannot write to {}: {}", option, folder, error.message());
}

std::vector<Setting> settings_from_environment() {
  std::vector<Setting> settings;
  if (const auto python = os::variable("PYTHON_EXEC")) settings.push_back({"python", *python});
  for (const auto& [name, value] : os::current_environment()) {
    const Option* option =
        name.starts_with("PET_") ? find_option(lower_case(name.substr(4))) : nullptr;
    if (option == nullptr || option->origin != Origin::torchrun || value.empty()) continue;
    if (!option->value.empty() || value != "0")
      settings.push_back({std::string(option->name), value});
  }
  return settings;
}

JobRecord describe_new_job(std::vector<Setting> settings, Program program) {
  const auto gpus = os::gpus();
  JobSpec spec =
      make_spec(settings, std::move(program), {os::usable_cores(), static_cast<int>(gpus.size())});
  spec.working_folder = fs::current_path();
  check_text(spec);
  check_program(spec);
  for (const auto& name : spec.secret_variables) {
    if (!os::variable(name))
      refuse("--env {}: that variable is not set; export it, or write --env {}=VALUE", name, name);
  }
  engines::assign_all_gpus(spec, gpus);
  for (const auto& role : spec.roles) {
    if (role.resources.custom.empty()) continue;
    refuse("the resource '{}' exists only on a Ray cluster, and this job runs locally",
           role.resources.custom.begin()->first);
  }
  // A resumed job that has checkpoints of its own no longer needs the one that it began from.
  const auto earlier = spec.run.resume ? store::JobFolder::find(spec.name) : std::nullopt;
  if (!earlier || checkpoint::list_checkpoints(earlier->path() / "checkpoints").empty()) {
    std::vector<std::string> complaints;
    checkpoint::settle_given(spec.run, complaints);
    for (const auto& complaint : complaints) fmt::print(stderr, "oarlock: {}\n", complaint);
  }
  if (const auto& folder = spec.output.log_dir; !folder.empty() && folder != "/dev/null")
    require_writable_folder("--log-dir", folder);
  if (!spec.tensorboard.folder.empty())
    require_writable_folder("--event-log", spec.tensorboard.folder);
  return {.spec = std::move(spec),
          .settings = std::move(settings),
          .created = std::chrono::system_clock::now(),
          .controller_pid = getpid()};
}

}  // namespace oarlock::cli

#include "cli/preflight.hpp"

#include <unistd.h>

#include "engines/engine.hpp"
#include "engines/gpu_assignment.hpp"
#include "link/secret.hpp"
#include "os/machine.hpp"
#include "os/process.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {
namespace {

void check_executable(const JobSpec& spec, const std::string& name) {
  // It need only be on the nodes that Ray chooses.
  if (spec.cluster.engine == EngineKind::ray) return;
  const auto own_path = spec.environment.find("PATH");
  const auto path = own_path != spec.environment.end()
                        ? own_path->second
                        : os::variable("PATH").value_or("/usr/bin:/bin");
  if (os::find_program(name, path)) return;
  if (!fs::is_regular_file(name)) refuse("there is no program named {}", name);
  if (access(name.c_str(), X_OK) != 0) {
    refuse("{} is not executable; try `chmod +x {}`", name, name);
  }
  refuse("there is no program named {} on the PATH; write ./{} for the one in this folder", name,
         name);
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

void require_writable_folder(std::string_view option, const std::string& folder) {
  if (folder.empty() || folder == "/dev/null") return;
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) refuse("{}: cannot write to {}: {}", option, folder, error.message());
}

void check_machines(const JobSpec& spec) {
  const ClusterSpec& cluster = spec.cluster;
  if (cluster.engine == EngineKind::ray) return;
  for (const auto& role : spec.roles) {
    if (!role.resources.custom.empty()) {
      refuse("the resource '{}' exists only on a Ray cluster; add --engine ray",
             role.resources.custom.begin()->first);
    }
  }
  if (cluster.engine == EngineKind::local) {
    engines::assign_idle_gpus(spec, engines::all_slots(spec), os::gpus(), "this machine");
    return;
  }
  if (cluster.node_rank.value_or(0) != 0) {
    refuse("only node 0 starts the job; on the other hosts, use `oarlock run --nnodes ...`");
  }
  link::shared_secret(cluster);
  if (!engines::claim_endpoint(cluster.endpoint_port)) {
    refuse("port {} is in use; choose another for --rdzv-endpoint", cluster.endpoint_port);
  }
}

}  // namespace

void check_program(const JobSpec& spec) {
  const Program& program = spec.run.program;
  if (const auto& path = spec.packages.path; !path.empty() && !fs::is_directory(path)) {
    refuse("--package-path: {} is not a folder", path);
  }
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

void check_job(const JobSpec& spec) {
  check_text(spec);
  for (const auto& name : spec.secret_variables) {
    if (!os::variable(name)) {
      refuse("--env {0}: that variable is not set; export it, or write --env {0}=VALUE", name);
    }
  }
  check_machines(spec);
}

void check_output_folders(const JobSpec& spec) {
  require_writable_folder("--log-dir", spec.output.log_dir);
  require_writable_folder("--event-log", spec.tensorboard.folder);
  require_writable_folder("logdir", spec.logdir);
}

}  // namespace oarlock::cli

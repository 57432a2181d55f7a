#include "agent/launcher.hpp"

#include <csignal>
#include <ranges>

#include "os/installation.hpp"

namespace oarlock::agent {
namespace {

std::vector<std::string> task_variable_names() {
  const auto identity = frameworks::HostEnvironment::identity_names();
  std::vector<std::string> names{"OARLOCK_AGENT", "OARLOCK_ATTEMPT", "OARLOCK_TASK_ID",
                                 "OARLOCK_STACK_FILE"};
  names.insert(names.end(), identity.begin(), identity.end());
  return names;
}

std::string find_in(const os::Environment& environment, const std::string& name) {
  const auto path = environment.find("PATH");
  const auto found =
      os::find_program(name, path != environment.end() ? path->second : "/usr/bin:/bin");
  if (!found) throw std::runtime_error(fmt::format("cannot find a program named {}", name));
  return *found;
}

bool has_gpus(const JobSpec& spec) {
  return std::ranges::any_of(spec.roles, [](const Role& role) { return role.resources.gpus > 0; });
}

void prepend(std::string& search_path, const std::string& folder) {
  search_path = folder + (search_path.empty() ? "" : ":") + search_path;
}

}  // namespace

Launcher::Launcher(WarmPool& pool, Configure configuration)
    : pool_(pool),
      spec_(std::move(configuration.spec)),
      user_variables_(std::move(configuration.secrets)) {
  user_variables_.insert(spec_.environment.begin(), spec_.environment.end());
  user_variables_.merge(os::current_environment());
  for (const auto& name : task_variable_names()) user_variables_.erase(name);
}

Launcher::~Launcher() {
  pool_.end_job();
  for (const auto& [key, record] : records_) write_import_record(key, record->to_store());
}

std::string Launcher::base_python() const {
  return spec_.python.empty() ? os::installation().python : find_in(user_variables_, spec_.python);
}

bool Launcher::install_packages(PackageInstall::Done done) {
  if (spec_.packages.digest.empty()) return false;
  if (!packages_) packages_.emplace(spec_, base_python());
  if (packages_->is_ready()) return false;
  packages_->start(user_variables_, std::move(done));
  return true;
}

os::Command Launcher::command(const Program& program,
                              const frameworks::Variables& at_startup) const {
  os::Environment environment = user_variables_;
  // Each task is told of its own, and a warm interpreter only of those that its tasks share.
  if (has_gpus(spec_)) environment.erase("CUDA_VISIBLE_DEVICES");
  environment.insert(at_startup.begin(), at_startup.end());
  if (packages_) prepend(environment["PATH"], packages_->programs());

  os::Command command{.folder = spec_.working_folder};
  // Without cgroups, Slurm's warning goes to every process, and would kill the tasks that it warns.
  if (environment.contains("SLURM_STEP_ID")) command.ignored_signal = SIGUSR1;
  const CodeSpec& code = spec_.code;
  const auto in_copy = [&](const std::string& name) {
    return (fs::path(code.copy) / name).lexically_normal().string();
  };
  const std::string target = code.entry.empty() ? program.target : in_copy(code.entry);
  const auto import_first_from = [&](const std::string& folder) {
    prepend(environment["PYTHONPATH"], folder);
  };
  for (const auto& folder : std::views::reverse(code.python_path)) {
    import_first_from(in_copy(folder));
  }
  if (program.kind == ProgramKind::executable) {
    command.arguments = {find_in(environment, target)};
  } else {
    command.arguments = {packages_ ? (packages_->programs() / "python").string() : base_python(),
                         "-u"};
    if (program.kind == ProgramKind::module) command.arguments.emplace_back("-m");
    command.arguments.push_back(target);
    // -m would import from the working folder before the copy, or before the function's own path.
    if (program.kind == ProgramKind::module && (code.copied || spec_.owned)) {
      environment.try_emplace("PYTHONSAFEPATH", "oarlock");
    }
    // The start-up hook takes its own folder off the path again.
    import_first_from(os::installation().package / "_startup");
  }
  command.arguments.insert(command.arguments.end(), program.arguments.begin(),
                           program.arguments.end());
  if (!spec_.job_dir.empty()) {
    command.arguments.insert(command.arguments.end(), {"--job-dir", spec_.job_dir});
  }
  command.environment = os::assignments(environment);
  return command;
}

std::optional<std::string> Launcher::reason_for_cold_start(const Program& program) const {
  if (program.kind == ProgramKind::executable) {
    return "the program is not run by Oarlock's Python (--no-python)";
  }
  if (spec_.cold_start) return "--cold-start was given";
  return std::nullopt;
}

std::vector<std::string> Launcher::task_variables() const {
  auto names = task_variable_names();
  std::ranges::copy(frameworks::HostEnvironment::framework_names(spec_.framework),
                    std::back_inserter(names));
  if (has_gpus(spec_)) names.emplace_back("CUDA_VISIBLE_DEVICES");
  return names;
}

std::shared_ptr<ImportRecord> Launcher::record_of(const Program& program) {
  // Each submitted job has a copy of its own, so the program is named by where it came from.
  const CodeSpec& code = spec_.code;
  const std::string key =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", version(), base_python(), spec_.packages.digest,
                  code.root.empty() ? spec_.working_folder : code.root,
                  code.entry.empty() ? program.target : code.entry, program.function);
  auto& record = records_[key];
  if (!record) {
    std::vector<std::string> secrets;
    for (const auto& name : spec_.secret_variables) {
      if (user_variables_.contains(name)) secrets.push_back(user_variables_.at(name));
    }
    // A pipe can be read only once, so such a launch must not risk having to start again.
    record = std::make_shared<ImportRecord>(
        names_a_descriptor(program) ? ImportRecord::Stored() : read_import_record(key),
        std::move(secrets));
  }
  return record;
}

void Launcher::fork(const Program& program, const frameworks::Variables& at_startup, size_t count,
                    WarmInterpreter::Callback callback) {
  // The arguments are sent to the interpreter, so that one serves launches that differ in them.
  Program sent = program;
  if (!spec_.job_dir.empty()) {
    sent.arguments.insert(sent.arguments.end(), {"--job-dir", spec_.job_dir});
  }
  const os::Command whole = command(program, at_startup);
  pool_.interpreter(whole, sent.arguments.size())
      .fork({whole, std::move(sent), task_variables(), record_of(program)}, count,
            std::move(callback));
}

void Launcher::on_reaped(const os::Reaped& end) {
  if (packages_) packages_->on_reaped(end);
}

}  // namespace oarlock::agent

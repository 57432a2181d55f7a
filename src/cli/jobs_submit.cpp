#include <fcntl.h>
#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/job_settings.hpp"
#include "cli/new_job.hpp"
#include "cli/text.hpp"
#include "control/controller.hpp"
#include "os/process.hpp"
#include "package/packages.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {
namespace {

/// The job's folder has everything that a terminal would have been shown.
class Unwatched : public control::Observer {
 public:
  void on_output(const Task& /*task*/, Stream /*stream*/, std::string_view /*bytes*/) override {}
  void on_notice(const std::string& /*message*/) override {}
  void when_caught_up(std::function<void()> callback) override { callback(); }
};

void leave_terminal(const store::JobFolder& folder) {
  setsid();
  const os::Fd nothing = os::open_file("/dev/null", O_RDWR);
  dup2(nothing.get(), STDIN_FILENO);
  dup2(nothing.get(), STDOUT_FILENO);
  dup2(os::open_log(folder.path() / "controller.log").get(), STDERR_FILENO);
  // Whoever reads a pipe that the submitter inherited would wait for the job.
  for (const int fd : os::open_descriptors()) {
    if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0) close(fd);
  }
}

struct Aftermath {
  bool json = false;
  bool stream_logs = false;
  bool watch = false;
};

std::vector<Option> submit_options() {
  return with_job_options(
      {json_flag,
       flag("stream-logs", 0, "", "Print its logs until it ends; Ctrl-C leaves it running"),
       flag("watch", 'W', "", "Print its state until it ends")});
}

Aftermath take_aftermath(Parsed& parsed) {
  return {parsed.take("json"), parsed.take("stream-logs"), parsed.take("watch")};
}

// The child inherits the job's lock, so there is no moment at which the job looks lost.
int detach(store::HeldJob job, JobRecord record, const Aftermath& aftermath) {
  const store::JobFolder folder = job.folder;
  os::Pipe ready = os::make_pipe();
  std::fflush(nullptr);
  const pid_t pid = fork();
  if (pid < 0) os::throw_errno("cannot start the job's controller");
  if (pid == 0) {
    ready.read.reset();
    leave_terminal(folder);
    os::become_supervisor();
    record.controller_pid = getpid();
    folder.write_record(record);
    link::Loop loop;
    Unwatched observer;
    // Once the loop runs, a signal cancels the job in good order.
    loop.post([&] {
      os::write_all(ready.write.get(), "ready");
      ready.write.reset();
    });
    control::Controller(loop, std::move(job), std::move(record), observer).run();
    return 0;
  }
  job.lock.reset();
  job.given_pin.reset();
  job.checkpoint_dir_lock.reset();
  ready.write.reset();
  if (os::read_to_end(ready.read.get()).empty()) {
    throw std::runtime_error(fmt::format("the job's controller did not start; see {}",
                                         (folder.path() / "controller.log").string()));
  }
  if (aftermath.json) {
    fmt::print("{}\n", to_text(Json{{"name", folder.name()},
                                    {"folder", folder.path().string()},
                                    {"tasks", task_count(record.spec)}}));
  } else {
    fmt::print("{}\n", folder.name());
  }
  std::fflush(stdout);
  fmt::print(stderr, "oarlock: submitted job {0}, of {1}; see `oarlock jobs logs -f {0}`\n",
             folder.name(), counted(task_count(record.spec), "task"));
  if (!aftermath.stream_logs) return aftermath.watch ? await_job(folder, true) : 0;
  jobs_logs(std::vector<std::string>{folder.name(), "--follow"});
  return await_job(folder, false) == 0 ? 0 : 1;
}

}  // namespace

int jobs_submit(Arguments arguments) {
  Parsed parsed = parse(
      {.command = "oarlock jobs submit",
       .usage = "[training NAME] [options] [SCRIPT] [-- arguments...]",
       .summary = "Copy the code, start a job that outlives the terminal, and print its name.",
       .examples = "  oarlock jobs submit -n digits -w 4 train.py -- --epochs 3\n"
                   "  oarlock jobs submit -f job.yaml\n"
                   "  oarlock jobs submit -n distributed -m trainer.task -u trainer-1.0.tar.gz -c "
                   "0.3 -M 300M -D\n"
                   "  oarlock jobs submit training census_1 --module-name trainer.task "
                   "--package-path trainer/ \\\n"
                   "      --job-dir out --scale-tier STANDARD_1 -- --train-steps 1000",
       .options = submit_options()},
      arguments);
  const Aftermath aftermath = take_aftermath(parsed);
  auto words = std::span<const std::string>(parsed.words);
  if (!words.empty() && words[0] == "training") {
    if (words.size() < 2) refuse("`jobs submit training` needs the job's name next");
    parsed.settings.insert(parsed.settings.begin(), {{"ml-engine", "true"}, {"name", words[1]}});
    words = words.subspan(2);
  }
  if (words.size() > 1 ||
      (!words.empty() && (parsed.has("module-name") || parsed.has("program")))) {
    refuse("'{}' is not an option; put the program's own arguments after --", words.back());
  }
  if (!words.empty()) parsed.settings.push_back({"script", words[0]});
  if (parsed.rest && parsed.has("job-args")) {
    refuse("give the program's arguments with -a or after --, not both");
  }
  if (parsed.rest) parsed.settings.push_back(arguments_setting(*parsed.rest));
  JobRecord record = describe_new_job(gather_settings(parsed));
  if (record.spec.run.program.target.empty()) {
    refuse("no program to run; give a script, -m MODULE or --program FILE");
  }
  record.spec.code.copied = true;
  store::HeldJob job = make_job(record);
  return detach(std::move(job), std::move(record), aftermath);
}

int jobs_resume(Arguments arguments) {
  Parsed parsed = parse(
      {.command = "oarlock jobs resume",
       .usage = "JOB [options] [-- arguments...]",
       .summary = "Go on with a job from its newest checkpoint, with the code as it was submitted.",
       .examples = "  oarlock jobs resume digits\n  oarlock jobs resume digits -w 2 --stream-logs "
                   "-- --epochs 50",
       .options = submit_options()},
      arguments);
  const Aftermath aftermath = take_aftermath(parsed);
  const auto folder = store::JobFolder::open(job_name(parsed));
  const JobRecord earlier = folder.read_record();
  if (parsed.has("name")) {
    refuse("a job keeps its name; for a new one, submit with --from-checkpoint {}", folder.name());
  }
  if (parsed.rest) parsed.settings.push_back(arguments_setting(*parsed.rest));
  auto changes = gather_settings(parsed);
  // The job runs in the folder that it was submitted from, but these paths were typed in this one.
  for (auto& change : changes) {
    constexpr std::array paths{"script",     "code",         "package-path",
                               "packages",   "requirements", "from-checkpoint",
                               "secret-file"};
    const bool is_new_folder = change.option == "checkpoint-dir" && !is_url(change.value);
    if (is_new_folder ||
        (std::ranges::count(paths, change.option) > 0 && fs::exists(change.value))) {
      change.value = fs::absolute(change.value);
    }
  }
  const auto changed = [&](std::initializer_list<const char*> options) {
    return std::ranges::any_of(options,
                               [&](const char* option) { return has_setting(changes, option); });
  };
  auto settings = overridden(earlier.settings,
                             std::vector<Setting>{{"working-folder", earlier.spec.working_folder}});
  settings = overridden(overridden(std::move(settings), changes),
                        std::vector<Setting>{{"name", folder.name()}, {"resume", "true"}});
  JobRecord record = describe_new_job(std::move(settings));

  const bool leaves_machine =
      !earlier.spec.code.copied && record.spec.cluster.engine != EngineKind::local;
  // Where a package held the module there is no copy, and another package may need one.
  const bool has_code = !earlier.spec.code.copied || !fs::is_empty(folder.code());
  const Kept kept{.code = !leaves_machine &&
                          !changed({"script", "module-name", "program", "code", "package-path"}) &&
                          (has_code || !changed({"packages"})),
                  .packages = !changed({"packages", "requirements", "package-path"})};
  if (!kept.packages) {
    const auto stored = package::stored_packages(earlier.spec.packages, folder.packages());
    if (!changed({"packages"})) record.spec.packages.given = stored.given;
    if (!changed({"requirements"})) record.spec.packages.requirements = stored.requirements;
  }
  record.spec.code.copied = earlier.spec.code.copied;
  if (kept.code) record.spec.code = earlier.spec.code;
  if (kept.packages) record.spec.packages = earlier.spec.packages;
  store::HeldJob job = make_job(record, kept);
  return detach(std::move(job), std::move(record), aftermath);
}

}  // namespace oarlock::cli

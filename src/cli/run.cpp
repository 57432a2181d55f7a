#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/new_job.hpp"
#include "cli/text.hpp"
#include "control/controller.hpp"
#include "os/process.hpp"

namespace oarlock::cli {
namespace {

Syntax run_syntax() {
  Syntax syntax{.command = "oarlock run",
                .usage = "[options] (SCRIPT | -m MODULE | --no-python PROGRAM) [arguments...]",
                .summary = "Run a program as a gang of processes, and stay with it until it ends.",
                .examples =
                    "  oarlock run --nproc-per-node 4 train.py --epochs 3\n"
                    "  oarlock run --role chief=1 -p 1 -w 2 -m trainer.task",
                .options = {flag("module", 'm', "", "The program is a Python module"),
                            flag("no-python", 0, "", "The program is any executable")},
                .options_come_first = true};
  syntax.options.insert(syntax.options.end(), job_options().begin(), job_options().end());
  return syntax;
}

Program take_program(Parsed& parsed) {
  const bool is_module = parsed.take("module");
  const bool is_executable = parsed.take("no-python");
  if (is_module && is_executable) refuse("-m and --no-python cannot be used together");
  if (parsed.words.empty())
    refuse("no program to run; give a script, -m MODULE or --no-python PROGRAM");
  Program program{.target = parsed.words[0],
                  .arguments = {parsed.words.begin() + 1, parsed.words.end()}};
  if (is_module) program.kind = ProgramKind::module;
  if (is_executable) program.kind = ProgramKind::executable;
  return program;
}

}  // namespace

int run(Arguments arguments) {
  Parsed parsed = parse(run_syntax(), arguments);
  Program program = take_program(parsed);
  auto settings = settings_from_environment();
  settings.insert(settings.end(), parsed.settings.begin(), parsed.settings.end());
  JobRecord record = describe_new_job(std::move(settings), std::move(program));

  os::become_supervisor();
  const auto earlier =
      record.spec.run.resume ? store::JobFolder::find(record.spec.name) : std::nullopt;
  store::HeldJob job = earlier ? earlier->resume(record) : store::JobFolder::create(record);
  const store::JobFolder folder = job.folder;
  link::Loop loop;
  Console console(loop);
  console.on_notice(
      fmt::format("job {}: {}", folder.name(), counted(task_count(record.spec), "task")));
  const Outcome outcome =
      control::Controller(loop, std::move(job), std::move(record), console).run();
  console.on_notice(format_outcome(folder, outcome));
  return outcome.exit_code;
}

}  // namespace oarlock::cli

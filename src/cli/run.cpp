#include "agent/entry.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/job_settings.hpp"
#include "cli/new_job.hpp"
#include "cli/text.hpp"
#include "control/controller.hpp"
#include "link/secret.hpp"
#include "os/network.hpp"
#include "os/process.hpp"

namespace oarlock::cli {
namespace {

Syntax run_syntax() {
  return {.command = "oarlock run",
          .usage = "[options] (SCRIPT | -m MODULE | --no-python PROGRAM) [arguments...]",
          .summary = "Run a program as a gang of processes, and stay with it until it ends.",
          .examples =
              "  oarlock run --nproc-per-node 4 train.py --epochs 3\n"
              "  oarlock run --role chief=1 -p 1 -w 2 -m trainer.task",
          .options = with_job_options({flag("module", 'm', "", "The program is a Python module"),
                                       flag("no-python", 0, "", "The program is any executable")}),
          .options_come_first = true};
}

void settle_program(Parsed& parsed) {
  const bool is_module = parsed.take("module");
  const bool is_executable = parsed.take("no-python");
  if (is_module && is_executable) refuse("-m and --no-python cannot be used together");
  auto words = std::span<const std::string>(parsed.words);
  if (words.empty()) return;
  if (!parsed.has("module-name") && !parsed.has("script") && !parsed.has("program")) {
    parsed.settings.push_back({is_module       ? "module-name"
                               : is_executable ? "program"
                                               : "script",
                               words[0]});
    words = words.subspan(1);
  }
  if (!words.empty()) parsed.settings.push_back(arguments_setting(words));
}

bool is_node_zero(const ClusterSpec& cluster) {
  if (cluster.engine != EngineKind::hosts) return true;
  if (cluster.node_rank) return cluster.node_rank == 0;
  return os::is_this_machine(cluster.endpoint_host) &&
         engines::claim_endpoint(cluster.endpoint_port);
}

int join_job(const JobRecord& own) {
  const JobSpec& spec = own.spec;
  const ClusterSpec& cluster = spec.cluster;
  const bool counts_workers = has_setting(own.settings, "nproc-per-node");
  return agent::keep_host(
      {.endpoint_host = cluster.endpoint_host,
       .endpoint_port = cluster.endpoint_port,
       .secret = link::shared_secret(cluster),
       .node_rank = cluster.node_rank,
       .nodes = cluster.nodes,
       .run_id = spec.rendezvous.run_id,
       .workers = counts_workers ? cluster.workers_per_node : 0,
       .local_address = cluster.local_address,
       .program = spec.run.program.target.empty() ? std::nullopt : std::optional(spec.run.program),
       .environment = spec.environment,
       .python = spec.python,
       .rejoins = true},
      spec.reserve_timeout.value_or(default_host_patience), {});
}

}  // namespace

int run(Arguments arguments) {
  Parsed parsed = parse(run_syntax(), arguments);
  settle_program(parsed);
  JobRecord record = describe_new_job(gather_settings(parsed));
  if (!is_node_zero(record.spec.cluster)) return join_job(record);
  if (record.spec.run.program.target.empty()) {
    refuse("no program to run; give a script, -m MODULE or --no-python PROGRAM");
  }

  os::become_supervisor();
  store::HeldJob job = make_job(record);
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

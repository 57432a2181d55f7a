#include "cli/commands.hpp"
#include "cli/job_file.hpp"
#include "cli/text.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {
namespace {

Json as_json(const store::JobFolder& folder, const JobRecord& job,
             const std::vector<AttemptRecord>& attempts) {
  const AttemptRecord latest = attempts.empty() ? AttemptRecord{} : attempts.back();
  Json json{{"format", store::job_format},           {"name", folder.name()},
            {"folder", folder.path().string()},      {"start", latest.start},
            {"start_reason", latest.start_reason},   {"preloaded", latest.preloaded},
            {"not_preloaded", latest.not_preloaded}, {"cluster", latest.cluster}};
  json.update(Json(job));
  json["attempts"] = attempts;
  return json;
}

Row task_row(const TaskRecord& task) {
  const auto or_dash = [](const std::optional<int>& number) {
    return number ? std::to_string(*number) : "-";
  };
  Row row{"  " + task.name, or_dash(task.rank), task.host, task.address, or_dash(task.pid)};
  if (const auto& exit = task.exit) {
    row.insert(row.end(),
               {exit->signal != 0 ? signal_name(exit->signal) : std::to_string(exit->code),
                format_duration(exit->cpu_time), format_bytes(exit->peak_memory)});
  }
  return row;
}

std::string as_text(const store::JobFolder& folder, const JobRecord& job,
                    const std::vector<AttemptRecord>& attempts) {
  std::vector<std::string> roles;
  for (const auto& role : job.spec.roles) {
    const Resources& wanted = role.resources;
    roles.push_back(fmt::format("{}={}{}{}{}", role.name, role.count,
                                wanted.cpus > 0 ? fmt::format(", {:g} CPUs", wanted.cpus) : "",
                                wanted.memory > 0 ? ", " + format_bytes(wanted.memory) : "",
                                wanted.gpus > 0 ? fmt::format(", {:g} GPUs", wanted.gpus) : ""));
  }
  std::vector<Row> facts{
      {"Name:", folder.name()},
      {"State:", std::string(name_of(job.state))},
      {"Command:", display_command(job.spec)},
      {"Run in:", job.spec.working_folder},
      {"Roles:", join(roles, "; ")},
      {"Engine:", std::string(name_of(job.spec.cluster.engine))},
      {"Code:", job.spec.code.copied ? "a copy, in " + folder.code().string() : "run in place"},
      {"Folder:", folder.path()},
      {"Created:", format_time(job.created)}};
  if (job.ended) {
    facts.push_back({"Ended:", fmt::format("{}, with exit code {}", format_time(*job.ended),
                                           job.exit_code.value_or(0))});
  }
  std::string text = format_table(facts);
  for (const auto& attempt : attempts) {
    text += fmt::format("\nAttempt {}, {}", attempt.number, format_time(attempt.started));
    if (attempt.start) {
      text += fmt::format(", started {}: {}", name_of(*attempt.start), attempt.start_reason);
    }
    text += "\n";
    if (&attempt != &attempts.back()) {
      if (attempt.failure) text += fmt::format("  {}\n", headline(attempt.failure->cause));
      continue;
    }
    std::vector<Row> rows{
        {"  TASK", "RANK", "HOST", "ADDRESS", "PID", "EXIT", "CPU", "PEAK MEMORY"}};
    for (const auto& task : attempt.tasks) rows.push_back(task_row(task));
    text += format_table(rows);
    for (const auto& import : attempt.not_preloaded) {
      text += fmt::format("  Not preloaded: {} ({}), since {}.\n", import.library,
                          format_duration(import.cpu_time), import.reason);
    }
    if (const auto& slow = attempt.straggler) {
      text += fmt::format("  Slower than the rest: {} {}.\n", slow->task, slow->evidence);
    }
  }
  if (job.failure) text += "\nCause: " + describe(*job.failure);
  return text;
}

std::string as_job_file(const JobRecord& job) {
  if (job.spec.owned) {
    refuse("job {} was run from Python, so no job file describes it", job.spec.name);
  }
  // Its name is taken, and its paths mean what they did where it was submitted.
  auto settings = job.settings;
  std::erase_if(settings, [](const Setting& setting) {
    return setting.option == "name" || setting.option == "resume";
  });
  settings.push_back({"working-folder", job.spec.working_folder});
  return format_job_file(settings);
}

}  // namespace

int jobs_describe(Arguments arguments) {
  const Parsed parsed = parse(
      {.command = "oarlock jobs describe",
       .usage = "JOB [options]",
       .summary = "Show a job's spec, attempts, tasks and cause of failure.",
       .examples =
           "  oarlock jobs describe digits\n  oarlock jobs describe digits --as-file > job.yaml",
       .options = {json_flag, flag("as-file", 0, "", "Print a job file that runs it again")}},
      arguments);
  const auto folder = store::JobFolder::open(job_name(parsed));
  const JobRecord job = folder.read_record();
  if (parsed.has("as-file")) {
    fmt::print("{}", as_job_file(job));
    return 0;
  }
  const auto attempts = folder.read_attempts();
  fmt::print("{}", parsed.has("json") ? to_text(as_json(folder, job, attempts), 2) + "\n"
                                      : as_text(folder, job, attempts));
  return 0;
}

}  // namespace oarlock::cli

#include "cli/commands.hpp"
#include "cli/text.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {

int jobs_events(Arguments arguments) {
  const Parsed parsed =
      parse({.command = "oarlock jobs events",
             .usage = "JOB [options]",
             .summary = "Show what has happened to a job: waits, starts, failures and restarts.",
             .examples = "  oarlock jobs events digits",
             .options = {json_flag}},
            arguments);
  const auto events = store::JobFolder::open(job_name(parsed)).read_events();
  std::vector<Row> rows{{"TIME", "KIND", "MESSAGE"}};
  for (const auto& event : events) {
    rows.push_back({format_time(event.time), event.kind, event.message});
  }
  fmt::print("{}", parsed.has("json") ? to_text(events, 2) + "\n" : format_table(rows));
  return 0;
}

}  // namespace oarlock::cli

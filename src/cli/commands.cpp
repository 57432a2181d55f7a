#include "cli/commands.hpp"

namespace oarlock::cli {

const std::string& job_name(const Parsed& parsed) {
  if (parsed.words.size() != 1) refuse("name one job; `oarlock jobs list` shows them all");
  return parsed.words[0];
}

std::vector<AttemptRecord> attempts_of_run(const Parsed& parsed, const store::JobFolder& job) {
  auto attempts = job.read_attempts();
  const auto chosen = parsed.value("run");
  const int run = chosen             ? parse_count(*chosen, 0, INT32_MAX)
                  : attempts.empty() ? 0
                                     : attempts.back().run;
  std::erase_if(attempts, [&](const AttemptRecord& attempt) { return attempt.run != run; });
  if (chosen && attempts.empty()) refuse("job {} has no run {}", job.name(), run);
  return attempts;
}

os::Fd inherited_socket(Arguments arguments) {
  if (arguments.size() != 1) refuse("only Oarlock itself runs this command");
  return os::Fd::inherited(parse_count(arguments[0], 3, INT32_MAX));
}

}  // namespace oarlock::cli

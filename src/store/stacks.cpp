#include "store/stacks.hpp"

#include "wire/json.hpp"

namespace oarlock::store {

void write_stacks(const JobFolder& job, const StackReport& report) {
  os::replace_file(job.path() / "stacks.json", to_text(report), os::Durability::cached);
}

std::optional<StackReport> read_stacks(const JobFolder& job) {
  const std::string text = os::try_read_file(job.path() / "stacks.json").value_or("");
  return text.empty() ? std::nullopt : std::optional(parse_json(text).get<StackReport>());
}

}  // namespace oarlock::store

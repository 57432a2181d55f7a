#include "spec/job_spec.hpp"

#include <algorithm>

namespace oarlock {
namespace {

constexpr size_t max_name_length = 128;

}  // namespace

std::string_view version() { return OARLOCK_VERSION; }

bool is_lead_role(std::string_view name) { return name == "chief" || name == "master"; }

int worker_count(const JobSpec& spec) {
  const auto workers = std::ranges::find(spec.roles, "worker", &Role::name);
  return workers != spec.roles.end() ? workers->count : 0;
}

int task_count(const JobSpec& spec) {
  int count = 0;
  for (const auto& role : spec.roles) count += role.count;
  return count;
}

bool is_valid_name(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  return !name.empty() && name.size() <= max_name_length && name[0] != '.' && name[0] != '-' &&
         std::ranges::all_of(name, allowed);
}

void check_name(std::string_view name) {
  if (is_valid_name(name)) return;
  refuse(
      "'{}' is not a valid name: use up to {} letters, digits, '.', '_' and '-', with no '.' or "
      "'-' first",
      name, max_name_length);
}

std::string display_command(const JobSpec& spec) {
  const Program& program = spec.run.program;
  if (spec.owned) return program.target;
  std::string text = (program.kind == ProgramKind::module ? "-m " : "") + program.target;
  for (const auto& argument : program.arguments) {
    const bool plain = !argument.empty() && argument.find_first_of(" \t\n\"'$") == argument.npos;
    text += plain ? " " + argument : fmt::format(" {:?}", argument);
  }
  return text;
}

bool names_a_descriptor(const Program& program) {
  return std::ranges::any_of(program.arguments, [](std::string_view argument) {
    return argument.find("/dev/fd/") != argument.npos ||
           argument.find("/proc/self/fd/") != argument.npos || argument.ends_with("/dev/stdin");
  });
}

}  // namespace oarlock

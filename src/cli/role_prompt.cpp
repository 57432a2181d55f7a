#include "cli/role_prompt.hpp"

#include <unistd.h>

#include <functional>
#include <iostream>

namespace oarlock::cli {
namespace {

/// An empty answer, or the end of the input, takes the default.
std::string ask(const std::string& question, const std::function<void(const std::string&)>& check) {
  const bool is_typed = isatty(STDIN_FILENO) != 0;
  while (true) {
    fmt::print(stderr, "{}: ", question);
    std::string line;
    std::getline(std::cin, line);
    std::string answer(trimmed(without_byte_order_mark(line)));
    if (!is_typed || !std::cin) fmt::print(stderr, "{}\n", answer);
    try {
      if (!answer.empty()) check(answer);
      return answer;
    } catch (const std::invalid_argument& error) {
      if (!is_typed) refuse("-D: {}", error.what());
      fmt::print(stderr, "{}\n", error.what());
    }
  }
}

void check_role_name(const std::string& name) {
  check_name(name);
  if (std::isdigit(static_cast<unsigned char>(name[0])) != 0) {
    refuse(
        "'{}' is not a role's name; each role takes five answers: name, count, CPUs, memory and "
        "GPUs",
        name);
  }
}

}  // namespace

std::vector<Setting> ask_for_roles() {
  std::vector<Setting> roles;
  std::string flags;
  while (true) {
    const std::string name =
        ask("Role, such as master, ps or worker (empty to finish)", check_role_name);
    if (name.empty()) break;
    const std::string count = ask("  How many (default 1)", [](const std::string& text) {
      parse_count(text, 1, max_tasks_per_job);
    });
    std::string role = fmt::format("{}={}", name, count.empty() ? "1" : count);
    const auto add = [&](const char* key, std::string answer) {
      std::erase(answer, ' ');
      if (!answer.empty()) role += fmt::format(",{}={}", key, answer);
    };
    add("cpus", ask("  CPUs for each (default: -c)", parse_amount));
    add("memory", ask("  Memory for each (default: -M)", parse_bytes));
    add("gpus", ask("  GPUs for each (default: -g)", parse_amount));
    flags += " --role " + role;
    roles.push_back({"role", role});
  }
  if (roles.empty()) refuse("-D: no role was given; answer the prompts, or use --role NAME=COUNT");
  fmt::print(stderr, "oarlock: in place of -D, these flags do the same:{}\n", flags);
  return roles;
}

}  // namespace oarlock::cli

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "agent/entry.hpp"
#include "cli/commands.hpp"
#include "cli/text.hpp"
#include "os/installation.hpp"

namespace oarlock::cli {
namespace {

struct Command {
  std::string_view name;
  int (*run)(Arguments);
  /// Empty for a command that only Oarlock itself runs.
  std::string_view summary;
};

int dispatch(const std::string& path, std::span<const Command> commands, Arguments arguments) {
  std::vector<std::string> names;
  std::vector<Row> rows;
  // The shell's words so far, of which the last is the one to complete.
  const bool completing = !arguments.empty() && arguments[0] == complete_flag;
  for (const auto& command : commands) {
    if (completing && arguments.size() > 2 && arguments[1] == command.name &&
        !command.summary.empty()) {
      std::vector<std::string> rest{arguments[0], arguments.back()};
      if (command.name == "jobs" && arguments.size() > 3) {
        rest.insert(rest.begin() + 1, arguments[2]);
      }
      return command.name.starts_with('-') ? 0 : command.run(rest);
    }
    if (completing && arguments.size() == 2 && !command.summary.empty() &&
        command.name.starts_with(arguments[1])) {
      fmt::print("{}\n", command.name);
    }
    if (!arguments.empty() && arguments[0] == command.name) {
      return command.run(arguments.subspan(1));
    }
    if (command.summary.empty()) continue;
    names.emplace_back(command.name);
    rows.push_back({"  " + names.back(), std::string(command.summary)});
  }
  if (completing) return 0;
  if (!arguments.empty() && arguments[0] != "--help" && arguments[0] != "-h") {
    refuse("unknown command {}{}; `{}` takes: {}", arguments[0], suggestion(arguments[0], names),
           path, join(names, ", "));
  }
  fmt::print(arguments.empty() ? stderr : stdout,
             "Usage: {0} COMMAND ...\n\n{1}\n`{0} COMMAND --help` says more.\n", path,
             format_table(rows));
  return arguments.empty() ? 2 : 0;
}

/// ML Engine's name for `logs --follow`.
int stream_logs(Arguments arguments) {
  std::vector<std::string> words(arguments.begin(), arguments.end());
  words.emplace_back("--follow");
  return jobs_logs(words);
}

int jobs(Arguments arguments) {
  static constexpr auto commands = std::to_array<Command>({
      {"submit", jobs_submit, "Start a job that outlives the terminal"},
      {"list", jobs_list, "List jobs"},
      {"describe", jobs_describe, "Show a job's spec, attempts and cause of failure"},
      {"logs", jobs_logs, "Print what a job's tasks wrote"},
      {"metrics", jobs_metrics, "Show what a job has reported"},
      {"checkpoints", jobs_checkpoints, "List a job's checkpoints"},
      {"tensorboard", jobs_tensorboard, "Serve a job's reports with TensorBoard"},
      {"events", jobs_events, "Show what has happened to a job"},
      {"stacks", jobs_stacks, "Show where a job's tasks are, and which holds the others up"},
      {"wait", jobs_wait, "Wait until a job has ended"},
      {"cancel", jobs_cancel, "Stop a job"},
      {"resume", jobs_resume, "Go on with a job that has ended"},
      {"delete", jobs_delete, "Remove jobs"},
      {"stream-logs", stream_logs, ""},
  });
  return dispatch("oarlock jobs", commands, arguments);
}

int agent(Arguments arguments) {
  agent::run_local_agent(inherited_socket(arguments));
  return 0;
}

int kept_agent(Arguments arguments) {
  if (arguments.size() != 2) refuse("only Oarlock itself runs this command");
  agent::run_kept_agent(inherited_socket(arguments.first(1)), arguments[1]);
  return 0;
}

int remote_agent(Arguments arguments) {
  agent::run_remote_agent(inherited_socket(arguments));
  return 0;
}

int cmake_dir(Arguments /*arguments*/) {
  fmt::print("{}\n", (os::installation().package / "lib/cmake/oarlock").string());
  return 0;
}

int print_version(Arguments /*arguments*/) {
  fmt::print("oarlock {}\n", version());
  return 0;
}

// Otherwise a file that Oarlock opens could take the number of a closed standard stream.
void fill_standard_streams() {
  for (int fd = 0; fd <= 2; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

int run_command(Arguments arguments) {
  static constexpr auto commands = std::to_array<Command>({
      {"run", run, "Run a program as a gang of processes"},
      {"jobs", jobs, "Submit, inspect, stop and resume jobs"},
      {"completion", completion, "Print a shell's completion script"},
      {"--version", print_version, "Print the version"},
      {"--cmake-dir", cmake_dir, "Print the folder for find_package(oarlock)"},
      {"agent", agent, ""},
      {"kept-agent", kept_agent, ""},
      {"remote-agent", remote_agent, ""},
      {"host", host, ""},
      {"controller", controller, ""},
  });
  try {
    fill_standard_streams();
    // Where a parent ignores it, no child's exit status could be had.
    std::signal(SIGCHLD, SIG_DFL);
    std::vector<std::string> words(arguments.begin(), arguments.end());
    if (words.size() > 1 && words[0] == "complete") words[0] = complete_flag;
    return dispatch("oarlock", commands, words);
  } catch (const HelpShown&) {
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "oarlock: %s\n", error.what());
    return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace

}  // namespace oarlock::cli

int main(int count, char** words) {
  return oarlock::cli::run_command(std::vector<std::string>(words + 1, words + count));
}

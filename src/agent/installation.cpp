#include "agent/installation.hpp"

#include <unistd.h>

#include "os/process.hpp"
#include "spec/values.hpp"

namespace oarlock::agent {
namespace {

// An installer rewrites the first line of the script beside this program to name the interpreter
// that it installed for. That holds for virtual environments, --user and pipx alike.
Installation ask_installed_script() {
  const auto lines =
      split(os::output_of({.arguments = {os::own_program().parent_path() / "oarlock-locate"},
                           .environment = os::assignments(os::current_environment()),
                           .errors = STDERR_FILENO}),
            '\0');
  if (lines.size() < 3)
    throw std::runtime_error("cannot find Oarlock's Python package; install Oarlock again");
  // A sitecustomize may print before the script does, and an exit handler after it.
  return {lines[1], lines[2]};
}

}  // namespace

const Installation& installation() {
  static const Installation found = ask_installed_script();
  return found;
}

}  // namespace oarlock::agent

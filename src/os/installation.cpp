#include "os/installation.hpp"

#include <unistd.h>

#include <sstream>

#include "os/process.hpp"

namespace oarlock::os {
namespace {

// An installer rewrites the first line of the script beside this program to name the interpreter
// that it installed for. That holds for virtual environments, --user and pipx alike.
Installation ask_installed_script() {
  std::istringstream answer(
      output_of({.arguments = {own_program().parent_path() / "oarlock-locate"},
                 .environment = assignments(current_environment()),
                 .errors = STDERR_FILENO}));
  std::vector<std::string> fields;
  for (std::string field; std::getline(answer, field, '\0');) fields.push_back(field);
  if (fields.size() < 4) {
    throw std::runtime_error("cannot find Oarlock's Python package; install Oarlock again");
  }
  // The first field is whatever a sitecustomize printed.
  return {fields[1], fields[2], fields[3] == "True"};
}

}  // namespace

const Installation& installation() {
  static const Installation found = ask_installed_script();
  return found;
}

}  // namespace oarlock::os

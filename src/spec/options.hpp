#pragma once

#include <span>

#include "spec/job_spec.hpp"

namespace oarlock {

/// One option as the user gave it, under its canonical name. A switch has the value "true".
struct Setting {
  std::string option;
  std::string value;
  /// For errors, if not the command line: "job.yaml:3".
  std::string origin;
  OARLOCK_FIELDS(option, value)
};

/// The program's arguments as one setting, each ended by a NUL, so that a later list replaces an
/// earlier.
Setting arguments_setting(std::span<const std::string> arguments);
bool has_setting(std::span<const Setting> settings, std::string_view option);

/// What options need to know about the machine.
struct MachineFacts {
  int cores = 1;
  int gpus = 0;
};

struct Draft;

/// Options that torchrun shares may be abbreviated, and set through its PET_ variables.
/// `ignored` ones choose something in a cloud, and get a notice.
enum class Origin : uint8_t { oarlock, torchrun, ignored };

struct Option {
  std::string_view name;
  /// Zero if it has no short form.
  char letter;
  /// What the value is called in the help; empty for a switch.
  std::string_view value;
  /// The heading in the help; empty for an option that is only there to be refused.
  std::string_view group;
  std::string_view help;
  void (*apply)(Draft&, const std::string&);
  Origin origin = Origin::oarlock;
};

/// The one table behind every way of describing a job.
std::span<const Option> job_options();

/// Takes hyphens or underscores, and the clouds' options and aliases too. Null if there is none of
/// that name.
const Option* find_option(std::string_view name);

/// Applies settings in order, so that a later one wins, and checks the whole.
JobSpec make_spec(std::span<const Setting> settings, Program program, const MachineFacts& machine);

}  // namespace oarlock

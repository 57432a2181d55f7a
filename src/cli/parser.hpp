#pragma once

#include "spec/options.hpp"

namespace oarlock::cli {

using Arguments = std::span<const std::string>;

/// Thrown once help has been printed.
struct HelpShown : std::exception {};

struct Syntax {
  /// "oarlock jobs logs".
  std::string command;
  /// What follows the command in the usage line.
  std::string usage;
  std::string summary;
  std::string examples;
  std::vector<Option> options;
  /// Whether the first word that is no option ends the options.
  bool options_come_first = false;
};

struct Parsed {
  /// In the order given.
  std::vector<Setting> settings;
  std::vector<std::string> words;
  /// What follows "--", where options do not come first.
  std::optional<std::vector<std::string>> rest;

  bool has(std::string_view option) const { return value(option).has_value(); }
  /// The last one given.
  std::optional<std::string> value(std::string_view option) const;
  /// Removes an option that is not part of a job's spec, and says whether it was there.
  bool take(std::string_view option);
};

/// An option of one command, as opposed to one of a job.
constexpr Option flag(std::string_view name, char letter, std::string_view value,
                      std::string_view help) {
  return {name, letter, value, "Options", help, nullptr};
}

constexpr Option json_flag = flag("json", 0, "", "Print JSON");

/// Given first, it has a command print what could complete the word that follows, and stop.
constexpr std::string_view complete_flag = "--complete-word";

Parsed parse(const Syntax& syntax, Arguments arguments);

}  // namespace oarlock::cli

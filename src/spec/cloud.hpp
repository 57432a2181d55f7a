#pragma once

#include "spec/options.hpp"

// The words of Google's ML Engine and Xiaomi's Cloud-ML, as tables onto the one JobSpec.
namespace oarlock {

OARLOCK_ENUM(ScaleTier, basic, standard_1, premium_1, basic_gpu, custom)

/// What the cloud options have said, until the roles are settled.
struct CloudDraft {
  std::optional<ScaleTier> tier;
  /// By role.
  std::map<std::string, Resources> machines;
  std::map<std::string, double> accelerators;
  bool old_runtime = false;
};

/// "n1-standard-4", "complex_model_m_gpu".
Resources machine_type(std::string_view name);

/// Adds the tier's roles, and gives each role its machine where nothing else has chosen.
void apply_cloud(Draft& draft);

std::span<const Option> cloud_options();

/// The option that another name, or a short form of several letters, stands for; else `name`
/// itself.
std::string_view resolve_alias(std::string_view name);

/// Splits on blanks, minding quotes and backslashes as a shell does, but expands nothing.
std::vector<std::string> split_words(std::string_view text);

}  // namespace oarlock

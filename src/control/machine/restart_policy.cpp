#include "control/machine/restart_policy.hpp"

namespace oarlock::control {

std::optional<std::string> restart_after(const Run& run, const Symptom& cause) {
  const int allowed = run.spec.max_restarts.value_or(0);
  if (cause.kind == FailureKind::setup || run.restarts >= allowed) return std::nullopt;
  return fmt::format("{} of {}", run.restarts + 1, allowed);
}

}  // namespace oarlock::control

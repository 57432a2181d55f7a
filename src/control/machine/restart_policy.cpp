#include "control/machine/restart_policy.hpp"

namespace oarlock::control {
namespace {

constexpr int most_restarts_without_checkpoint = 3;

std::optional<std::string> within(int made, int allowed, std::string_view note = "") {
  if (made >= allowed) return std::nullopt;
  if (allowed == INT32_MAX) return fmt::format("{}, with no limit", made + 1);
  return fmt::format("{} of {}{}", made + 1, allowed, note);
}

bool is_fault(FailureKind kind) {
  return kind == FailureKind::lost_host || kind == FailureKind::out_of_memory ||
         kind == FailureKind::signal || kind == FailureKind::hang || kind == FailureKind::vanished;
}

}  // namespace

bool can_move(const Run& run) {
  return calls_function(run.spec) || run.loads_checkpoints || run.spec.max_restarts > 0;
}

bool needs_same_ranks(const Run& run) {
  return run.active && !run.checkpoints.empty() && run.checkpoints.back().info.needs_same_ranks;
}

std::optional<std::string> restart_after(const Run& run, const Symptom& cause) {
  const RunSpec& spec = run.spec;
  // These would only happen again.
  if (cause.kind == FailureKind::setup || cause.kind == FailureKind::mismatch ||
      cause.kind == FailureKind::checkpoint) {
    return std::nullopt;
  }
  if (spec.max_restarts) return within(run.restarts, *spec.max_restarts);
  if (!is_fault(cause.kind) && !spec.retry_exceptions) return std::nullopt;
  if (spec.max_retries) return within(run.restarts, *spec.max_retries);
  // Any other script would begin again from the top, and might overwrite what it had done.
  const bool is_safe = calls_function(spec) || (run.start && run.start->own) ||
                       (run.loads_checkpoints && !run.checkpoints.empty());
  if (!is_safe) return std::nullopt;
  return within(run.restarts_without_checkpoint, most_restarts_without_checkpoint,
                " with no new checkpoint");
}

}  // namespace oarlock::control

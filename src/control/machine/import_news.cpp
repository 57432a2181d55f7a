#include <numeric>

#include "control/machine/transition.hpp"

namespace oarlock::control {
namespace {

constexpr Seconds imports_worth_a_notice{1};

Seconds total_time(std::span<const TaskImport> imports) {
  return std::transform_reduce(imports.begin(), imports.end(), Seconds{}, std::plus(),
                               [](const TaskImport& import) { return import.cpu_time; });
}

}  // namespace

void Transition::hear(const TaskImported& imported) {
  auto& imports = attempt_.record.not_preloaded;
  if (total_time(imported.imports) <= total_time(imports)) return;
  imports = imported.imports;
  std::ranges::sort(imports, std::greater(), &TaskImport::cpu_time);
  actions_.emplace_back(SaveAttemptSoon{});
  if (total_time(imports) <= imports_worth_a_notice ||
      std::exchange(state_.warned_of_imports, true)) {
    return;
  }
  announce("slow_imports",
           fmt::format("each task imports {} for itself, which takes {}, since {}",
                       imports[0].library, format_duration(imports[0].cpu_time), imports[0].reason),
           true);
}

void Transition::hear(const PreloadRejected& rejected) {
  // In any other phase the attempt is ending anyway, and the task is stopped with the rest.
  if (in<Training>() == nullptr && in<Evaluating>() == nullptr) return;
  announce("starting_again",
           fmt::format("starting again, with fewer libraries preloaded, since {}", rejected.reason),
           true);
  attempt_.starting_again = true;
  // No handler of the program's should run, or save, for a start that does not count.
  state_.phase = Stopping{};
  signal_tasks(true);
}

}  // namespace oarlock::control

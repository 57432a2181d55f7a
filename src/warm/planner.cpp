#include "warm/planner.hpp"

#include <algorithm>

#include "checkpoint/format/checksum.hpp"

namespace oarlock::warm {
namespace {

/// A secret keeps the value that is `known`, if any.
Variables variables_for(const wire::Import& import, Variables start, const Variables& known) {
  for (auto [name, value] : import.variables) {
    if (value == wire::unrecorded_value) value = value_in(known, name);
    start.erase(name);
    if (value) start[name] = *value;
  }
  return start;
}

/// For each library, all that the program has set when it first imports it.
std::map<std::string, std::string> settings_by_library(const Head& head) {
  std::map<std::string, std::string> found;
  std::string text;
  for (const auto& import : head.imports) {
    for (const auto& setting : import.settings) {
      text += fmt::format("{}={} {}\n", setting.name, setting.value, setting.only_if_unset);
    }
    found.emplace(top_level(import.module), text);
  }
  return found;
}

/// The name under which a guess is excluded, while a task may yet show how to import the module.
std::string guess_of(const std::string& module) { return module + "?"; }

}  // namespace

void Planner::receive(wire::Preload request) {
  request_ = std::move(request);
  const Program& program = request_.program;
  program_ = fmt::format("{}\n{}\n{}", join(program.arguments, "\n"), join(program.sources, "\n"),
                         join(program.preload, "\n"));
  graph_.task_variables = {request_.task_variables.begin(), request_.task_variables.end()};
  unknown_ = graph_.task_variables;
  std::erase_if(unknown_, [](const std::string& name) { return os::variable(name).has_value(); });
}

bool Planner::begin_head() {
  if (head_version_ == std::pair(program_, digest_of(head_.files))) return false;
  if (head_version_) earlier_head_ = std::move(head_);
  head_ = {};
  is_head_new_ = true;
  return true;
}

std::string Planner::head_digest() const {
  std::string text = process_.installed_names();
  for (const auto& import : head_.imports) {
    text += fmt::format("\n{} {}", import.module, join(import.names, " "));
    for (const auto& [name, value, only_if_unset] : import.settings) {
      text += only_if_unset && start_.contains(name) ? "" : fmt::format(" {}={}", name, value);
    }
  }
  return checkpoint::checksum(text);
}

// Not all that an import did can be undone when the program drops it. One function of many may
// simply not need it.
bool Planner::has_head_changed() const {
  if (!earlier_head_) return false;
  const auto now = settings_by_library(head_);
  return std::ranges::any_of(settings_by_library(*earlier_head_), [&](const auto& then) {
    const auto found = now.find(then.first);
    return found != now.end() ? found->second != then.second : request_.program.sources.empty();
  });
}

bool Planner::have_files_changed() const {
  if (!libraries_version_) return false;
  // Within a job, a restart should find what the first attempt found.
  const auto has_changed = [&](const Module& module) {
    return request_.is_new_job && digest_of(module.files) != module.files_digest;
  };
  return libraries_version_ !=
             std::pair(process_.installed_names(), digest_of(observer_.library_files())) ||
         std::ranges::any_of(graph_.modules, has_changed);
}

bool Planner::is_as_recorded() const {
  std::vector<bool> done(graph_.modules.size());
  for (const auto& import : request_.plan.imports) {
    const auto wanted = graph_.find(import.module);
    for (const Part& part : wanted ? graph_.needed_for(*wanted, done) : std::vector<Part>()) {
      const auto variables =
          variables_for(import, start_, graph_.imports[part.import].variables_before);
      if (!graph_.conflicts(variables, part, import.by_statement).empty() ||
          !graph_.readers_of(import.varying, part, import.by_statement).empty()) {
        return false;
      }
      for (const size_t module : part.modules) done[module] = true;
    }
  }
  return std::ranges::none_of(graph_.modules, [&](const Module& module) {
    return request_.plan.excluded.contains(module.name) ||
           (module.variables_read.contains(arguments_variable) && request_.is_new_job &&
            module.variables->at(arguments_variable) != start_.at(arguments_variable));
  });
}

bool Planner::begin_steps() {
  start_ = process_.variables();
  head_version_.emplace(program_, digest_of(head_.files));
  if (auto digest = head_digest(); digest != request_.plan.digest) request_.plan = {digest};
  is_stale_ = has_head_changed() || have_files_changed();
  earlier_head_.reset();
  if (is_stale_ || carried_out_ == std::pair(program_, request_.plan)) return false;
  carried_out_.emplace(program_, request_.plan);
  is_stale_ = !is_as_recorded();
  if (is_stale_) return false;
  plan_steps();
  // Showing and hiding the modules takes time, and writes to their pages.
  const bool has_work = std::ranges::any_of(steps_, [&](const Planned& step) {
    const bool is_known = step.module.empty() || graph_.find(step.module) ||
                          request_.plan.excluded.contains(step.module);
    return !is_known || (step.leading != nullptr && is_head_new_);
  });
  is_head_new_ = false;
  if (!has_work) {
    for (const auto& step : std::exchange(steps_, {})) judge(step);
  }
  return has_work;
}

void Planner::plan_steps() {
  libraries_.clear();
  for (const auto& import : request_.plan.imports) {
    steps_.push_back({import.module, {}, top_level(import.module), &import});
  }
  if (request_.plan.is_limit) return;
  for (const auto& import : head_.imports) {
    steps_.push_back({import.module, import.names, top_level(import.module), nullptr, &import});
  }
  for (const auto& module : request_.program.preload) steps_.push_back({module, {}, module});
  for (const auto& part : head_.lazy_parts) {
    if (request_.plan.excluded.contains(guess_of(part.module))) continue;
    steps_.push_back({.module = part.module, .shown = part.module, .lazy = &part});
  }
}

Planner::Step Planner::next_step() {
  if (step_) judge(*step_);
  step_.reset();
  const Variables now = process_.variables();
  Variables wanted = now;
  for (; !step_ && !steps_.empty(); steps_.pop_front()) {
    const Planned& step = steps_.front();
    if (step.recorded != nullptr) {
      wanted = variables_for(*step.recorded, start_, start_);
      secrets_.clear();
      for (const auto& [name, value] : step.recorded->variables) {
        if (value == wire::unrecorded_value) secrets_.insert(name);
      }
    } else if (step.leading != nullptr) {
      for (const auto& [name, value, only_if_unset] : step.leading->settings) {
        if (!only_if_unset || !wanted.contains(name)) wanted[name] = value;
      }
    }
    const bool is_wanted = step.lazy == nullptr || graph_.is_loaded(step.lazy->library);
    if (is_wanted && !step.module.empty()) step_ = step;
  }
  if (!step_) return {differences(now, start_)};
  return {differences(now, wanted), step_->module, step_->names};
}

void Planner::judge(const Planned& step) {
  const bool is_listed = std::ranges::find(libraries_, step.shown) != libraries_.end();
  if (graph_.is_loaded(step.module) && !is_listed) libraries_.push_back(step.shown);
  for (; imports_judged_ < graph_.imports.size(); ++imports_judged_) {
    const OutermostImport& import = graph_.imports[imports_judged_];
    const Part whole{imports_judged_, import.modules};
    for (const auto& conflict : graph_.readers_of(unknown_, whole, false)) {
      hazards_.add(conflict.module, conflict.cause + ", which differs between tasks");
    }
    Names unknown = step.recorded != nullptr ? step.recorded->varying : Names();
    unknown.insert(import.secrets.begin(), import.secrets.end());
    const bool strict = step.recorded != nullptr && step.recorded->by_statement;
    for (const auto& conflict : graph_.readers_of(unknown, whole, strict)) {
      const bool is_variable = !conflict.variables.begin()->starts_with('/');
      hazards_.add(conflict.module, conflict.cause + ", which only the task can know",
                   is_variable ? "set that with --env, or after the import"
                               : "change that after the import");
    }
    Names unsettled = step.lazy != nullptr ? step.lazy->written : Names();
    for (const auto& leading : head_.imports) {
      for (const auto& setting : leading.settings) unsettled.erase(setting.name);
    }
    if (!graph_.readers_of(unsettled, whole, false).empty()) {
      wrong_guesses_[guess_of(step.module)] = "";
    }
  }
}

wire::Stale Planner::exclusions() const {
  wire::Stale stale{request_.plan.digest, wrong_guesses_};
  const auto excluded = graph_.with_dependents(hazards_.found());
  for (const auto& [index, reason] : excluded) stale.excluded[graph_.modules[index].name] = reason;
  for (size_t index = 0; index < graph_.modules.size() && !excluded.empty(); ++index) {
    const Module& module = graph_.modules[index];
    const bool is_outermost = !module.importer || excluded.contains(*module.importer);
    if (module.loaded != 0 && is_outermost && !excluded.contains(index) &&
        !wrong_guesses_.contains(guess_of(module.name))) {
      stale.instead.push_back({module.name, differences(start_, *module.variables)});
    }
  }
  return stale;
}

wire::FromInterpreter Planner::answer() {
  if (is_stale_ || !hazards_.found().empty() || !wrong_guesses_.empty()) {
    hazards_.remove_temporary_files();
    return exclusions();
  }
  if (std::exchange(modules_digested_, graph_.modules.size()) != graph_.modules.size()) {
    libraries_version_.emplace(process_.installed_names(), digest_of(observer_.library_files()));
  }
  // A task then notices only what its own program has changed.
  for (auto& module : graph_.modules) {
    if (!module.files.empty()) module.files_digest = digest_of(module.files);
  }
  std::erase_if(libraries_, [&](const std::string& name) {
    return name.starts_with('_') || process_.is_standard(name);
  });
  return wire::Preloaded{request_.plan.digest, libraries_};
}

}  // namespace oarlock::warm

#include "warm/handover.hpp"

#include <algorithm>
#include <ranges>

namespace oarlock::warm {

bool Handover::holds(const std::string& name) const {
  return graph_.is_loaded(name) && !done_[graph_.by_name.at(name)];
}

std::optional<Part> Handover::next_part(const std::string& name) const {
  if (!holds(name)) return std::nullopt;
  return graph_.needed_for(graph_.by_name.at(name), done_).front();
}

std::optional<Conflict> Handover::check(const Part& part, bool by_statement,
                                        bool is_starting) const {
  const Variables variables = process_.variables();
  auto conflicts = graph_.conflicts(variables, part, by_statement);
  // Only a certain conflict is worth ending a gang that is training, as one of native code does.
  std::erase_if(conflicts, [&](const Conflict& conflict) {
    return !is_starting && graph_.modules[conflict.module].is_native &&
           graph_.conflicts(variables, {part.import, {conflict.module}}, false).empty();
  });
  if (!conflicts.empty()) {
    conflicts.front().cause += ", which the program changed";
    return conflicts.front();
  }
  for (const size_t index : part.modules) {
    const Module& module = graph_.modules[index];
    if (digest_of(module.files) != module.files_digest) {
      return Conflict{index, "looks at a file that the program changed"};
    }
  }
  return std::nullopt;
}

std::vector<std::string> Handover::doubtful_names(const Part& part) const {
  auto then = split(graph_.imports[part.import].variables_before.at(path_variable), separator);
  // The libraries' folders that both paths end with lead where they did.
  Names folders;
  for (const auto& folder : std::views::reverse(process_.search_path())) {
    if (!then.empty() && then.back() == folder) {
      then.pop_back();
    } else {
      folders.insert(folder);
    }
  }
  folders.insert(then.begin(), then.end());
  Names present;
  for (const auto& folder : folders) {
    for (const auto& entry : entries_of(folder)) present.insert(top_level(entry));
  }
  std::vector<std::string> names;
  for (const size_t index : part.modules) {
    if (present.contains(graph_.modules[index].name)) names.push_back(graph_.modules[index].name);
  }
  return names;
}

std::vector<size_t> Handover::take(const Part& part) {
  const std::vector<bool> before = done_;
  for (const size_t module : part.modules) done_[module] = true;
  std::vector<size_t> effects;
  for (size_t index = 0; index < graph_.effects.size(); ++index) {
    const size_t module = graph_.effects[index].module;
    if (done_[module] && !before[module]) effects.push_back(index);
  }
  return effects;
}

void Handover::give_up(size_t module) {
  for (const auto& [index, reason] : graph_.with_dependents({{module, ""}})) {
    if (graph_.modules[index].is_native) {
      graph_.modules[index].needs.clear();
    } else {
      done_[index] = true;
    }
  }
}

}  // namespace oarlock::warm

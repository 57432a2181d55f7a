#include "warm/graph.hpp"

#include <algorithm>

namespace oarlock::warm {
namespace {

std::string shown_variable(const std::string& name) {
  if (name == folder_variable) return "the working folder";
  return name == arguments_variable ? "sys.argv" : name;
}

}  // namespace

std::optional<size_t> Graph::find(const std::string& name) const {
  const auto found = by_name.find(name);
  return found != by_name.end() ? std::optional(found->second) : std::nullopt;
}

bool Graph::is_loaded(const std::string& name) const {
  const auto found = find(name);
  return found && modules[*found].loaded != 0;
}

size_t Graph::add(const std::string& name, std::optional<size_t> importer,
                  std::shared_ptr<const Variables> variables) {
  const size_t import = imports.size() - 1;
  auto index = find(name);
  if (!index || modules[*index].import != import) {
    index = by_name[name] = modules.size();
    modules.push_back({name, import, importer, {}, std::move(variables)});
    imports.back().modules.push_back(*index);
  }
  if (importer) modules[*importer].needs.push_back(*index);
  return *index;
}

std::vector<Part> Graph::needed_for(size_t wanted, const std::vector<bool>& done) const {
  std::vector<bool> seen = done;
  std::vector<size_t> found;
  const auto visit = [&](size_t module) {
    if (!seen[module]) found.push_back(module);
    seen[module] = true;
  };
  visit(wanted);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows as it is walked.
  for (size_t next = 0; next < found.size(); ++next) {
    std::ranges::for_each(modules[found[next]].needs, visit);
  }
  // Python finalises modules in the reverse of the order in which their imports ended.
  std::ranges::sort(found, {}, [&](size_t index) {
    return std::pair(modules[index].import, modules[index].loaded);
  });
  std::vector<Part> parts;
  for (const size_t index : found) {
    const size_t import = modules[index].import;
    if (parts.empty() || parts.back().import != import) parts.push_back({import});
    parts.back().modules.push_back(index);
  }
  return parts;
}

std::map<size_t, std::string> Graph::with_dependents(std::map<size_t, std::string> culprits) const {
  std::vector<std::vector<size_t>> needed_by(modules.size());
  for (size_t index = 0; index < modules.size(); ++index) {
    for (const size_t needed : modules[index].needs) needed_by[needed].push_back(index);
  }
  std::deque<size_t> waiting;
  for (const auto& [culprit, reason] : culprits) waiting.push_back(culprit);
  for (; !waiting.empty(); waiting.pop_front()) {
    for (const size_t dependent : needed_by[waiting.front()]) {
      if (culprits.try_emplace(dependent, culprits[waiting.front()]).second) {
        waiting.push_back(dependent);
      }
    }
  }
  return culprits;
}

std::optional<std::string> Graph::settings_seen_by(const Module& module, const Names& names) const {
  for (const auto& name : names) {
    if (!name.starts_with(settings_variable)) continue;
    if (module.variables_read.contains(name)) return name;
    const std::string changed = name.substr(settings_variable.size()) + ".";
    for (const size_t needed : module.needs) {
      if ((modules[needed].name + ".").starts_with(changed)) return name;
    }
  }
  return std::nullopt;
}

std::vector<Conflict> Graph::readers_of(const Names& names, const Part& part, bool strict) const {
  Names ordinary = names;
  // A name with an underscore first is one library's note to itself, which no other looks for.
  std::erase_if(ordinary, [&](const std::string& name) {
    return !strict || name.starts_with('/') || name.starts_with('_') ||
           task_variables.contains(name) || imports[part.import].secrets.contains(name);
  });
  std::vector<Conflict> named;
  std::vector<Conflict> possible;
  for (const size_t index : part.modules) {
    const Module& module = modules[index];
    const auto read = std::ranges::find_if(names, [&](const std::string& name) {
      return module.variables_read.contains(name) && !name.starts_with(settings_variable);
    });
    if (read != names.end()) {
      named.push_back({index, "reads " + shown_variable(*read), {*read}});
    } else if (const auto seen = strict ? settings_seen_by(module, names) : std::nullopt) {
      named.push_back({index, "can read the " + seen->substr(1), {*seen}});
    } else if (module.can_read_any_variable && !ordinary.empty()) {
      possible.push_back({index, "can read " + *ordinary.begin(), ordinary});
    }
  }
  named.insert(named.end(), possible.begin(), possible.end());
  return named;
}

std::vector<Conflict> Graph::conflicts(const Variables& variables, const Part& part,
                                       bool strict) const {
  const OutermostImport& import = imports[part.import];
  Names changed;
  for (const auto& [name, value] : differences(import.variables_before, variables)) {
    // Another part of the same import may have set it.
    if (value != value_in(import.variables_after, name)) changed.insert(name);
  }
  return readers_of(changed, part, strict);
}

}  // namespace oarlock::warm

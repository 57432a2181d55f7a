#include "warm/observer.hpp"

#include <unistd.h>

#include <algorithm>

#include "os/fd.hpp"
#include "probe/events.hpp"

namespace oarlock::warm {

std::optional<size_t> Observer::current() const {
  return stack_.empty() ? std::nullopt : std::optional(stack_.back());
}

bool Observer::is_between_libraries(const std::string& name) const {
  return stack_.empty() || top_level(graph_.modules[stack_.back()].name) != top_level(name);
}

void Observer::enter(const std::string& name, const Names& secrets) {
  note_changes();
  if (is_between_libraries(name)) hazards_.look(current());
  if (stack_.empty()) {
    variables_ = std::make_shared<const Variables>(process_.variables());
    graph_.imports.push_back({.variables_before = *variables_, .secrets = secrets});
  }
  stack_.push_back(graph_.add(name, current(), variables_));
}

void Observer::leave(bool has_loaded, bool is_native, std::span<const std::string> needs) {
  note_changes();
  const size_t index = stack_.back();
  stack_.pop_back();
  Module& module = graph_.modules[index];
  if (is_between_libraries(module.name)) hazards_.look(index);
  if (has_loaded && module.loaded == 0) module.loaded = ++loaded_;
  module.is_native = is_native;
  for (const auto& name : needs) {
    if (const auto needed = graph_.find(name)) module.needs.push_back(*needed);
  }
  if (stack_.empty()) graph_.imports.back().variables_after = process_.variables();
}

void Observer::add_alias(const std::string& name) {
  const size_t root = graph_.imports.back().modules.front();
  const size_t parent = graph_.find(name.substr(0, name.rfind('.'))).value_or(root);
  const size_t maker = std::max(parent, root);
  Module& alias = graph_.modules[graph_.add(name, maker, graph_.modules[maker].variables)];
  alias.needs.push_back(maker);
  alias.loaded = std::max<size_t>(1, graph_.modules[maker].loaded);
}

void Observer::note_read(const std::string& variable) {
  if (stack_.empty()) return;
  Module& module = graph_.modules[stack_.back()];
  module.can_read_any_variable |= variable.empty();
  module.variables_read.insert(variable);
}

void Observer::add_python_effect(size_t module, const std::string& number) {
  // A warning must keep its place among what was printed.
  note_changes();
  graph_.effects.push_back({module, Effect::Kind::python, number});
}

void Observer::note_changes() {
  const char* log = nullptr;
  const ssize_t size = oarlock_take_events(&log);
  if (size < 0) throw std::runtime_error("an import did too much to keep track of");
  for (std::string_view rest(log, stack_.empty() ? 0 : size); !rest.empty();) {
    const auto event = static_cast<probe::Event>(rest[0]);
    const std::string text(rest.substr(1, rest.find('\0') - 1));
    rest.remove_prefix(std::min(rest.size(), text.size() + 2));
    switch (event) {
      case probe::Event::read_variable:
        note_read(text);
        break;
      case probe::Event::read_working_folder:
        note_read(folder_variable);
        break;
      case probe::Event::changed_variable: {
        variables_ = std::make_shared<const Variables>(process_.variables());
        const auto value = value_in(*variables_, text);
        graph_.effects.push_back({stack_.back(), Effect::Kind::variable, assignment(text, value)});
        break;
      }
      case probe::Event::shared_memory:
        hazards_.note_shared_memory(stack_.back());
        break;
      case probe::Event::looked_at_file:
      case probe::Event::made_file:
        note_file(stack_.back(), text, event == probe::Event::made_file);
        break;
    }
  }
  // The interpreter's output goes to files, which can be read back.
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    const off_t end = lseek(stream, 0, SEEK_CUR);
    const off_t start = std::exchange(printed_.at(stream - 1), end);
    if (end <= start || stack_.empty()) continue;
    std::string text(end - start, '\0');
    if (pread(stream, text.data(), text.size(), start) < 0) os::throw_errno("cannot read output");
    note_read(streams_variable);
    graph_.effects.push_back({stack_.back(), Effect::Kind::output, std::move(text), stream});
  }
}

void Observer::note_file(size_t module, const std::string& path, bool is_made) {
  const bool is_cache = path.find(".pyc") != path.npos || path.find("__pycache__") != path.npos;
  if (is_cache || path.starts_with("/proc/") || path.starts_with("/sys/") ||
      path.starts_with("/dev/")) {
    return;
  }
  if (is_made) {
    hazards_.note_file_made(module, path);
  } else if (process_.is_installed(path)) {
    library_files_.insert(path);
  } else if (std::ranges::find(process_.search_path(), path) == process_.search_path().end()) {
    graph_.modules[module].files.insert(path);
  }
}

}  // namespace oarlock::warm

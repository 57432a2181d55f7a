// The library's one entry point. The start-up hook calls it through ctypes, and not as an extension
// module, so that one build serves whatever Python a job names.

#include <unistd.h>

#include <functional>

#include "os/files.hpp"
#include "probe/events.hpp"
#include "warm/forking.hpp"
#include "warm/handover.hpp"
#include "warm/planner.hpp"
#include "warm/task_record.hpp"

namespace oarlock::warm {
namespace {

using Words = std::vector<std::string>;
using Given = std::span<const std::string>;

struct State {
  explicit State(Given given)
      : agent(os::Fd::inherited(std::stoi(given[0]))),
        process(given[1], given[2], {given.begin() + 3, given.end()}) {}

  pid_t agent_pid = getppid();
  /// What the interpreter printed before the hook ran.
  std::map<int, std::string> printed_at_start{{STDOUT_FILENO, os::read_file("/proc/self/fd/1")},
                                              {STDERR_FILENO, os::read_file("/proc/self/fd/2")}};
  std::optional<wire::BlockingConnection> agent;
  ProcessState process;
  Graph graph;
  Hazards hazards{graph};
  Observer observer{graph, hazards, process};
  Planner planner{graph, hazards, observer, process};
  /// Only a task has these.
  std::optional<Handover> handover;
  std::optional<TaskRecord> record;

  /// By its name, or the one that is being imported if that is empty.
  size_t module(const std::string& name) const {
    return name.empty() ? observer.current().value() : graph.by_name.at(name);
  }
};

// Never freed: a task may import while it exits, and freeing would copy every page.
State* state = nullptr;

Words yes_if(bool condition) { return condition ? Words{"yes"} : Words{}; }
Words rest_of(Given given, size_t start) { return {given.begin() + start, given.end()}; }

void tell_agent(const wire::FromInterpreter& message) {
  if (!state->agent.value().send(wire::encode(message), {})) _exit(0);
}

[[noreturn]] void refuse_to_preload(const std::string& reason) {
  if (state->agent) tell_agent(wire::PreloadRefused{reason});
  _exit(1);
}

Words receive(Given /*given*/) {
  const auto frame = state->agent.value().receive();
  if (!frame) _exit(0);
  auto message = wire::decode<wire::ToInterpreter>(frame->header);
  auto* preload = std::get_if<wire::Preload>(&message);
  if (preload != nullptr) state->planner.receive(std::move(*preload));
  return yes_if(preload != nullptr);
}

Words fork_all(Given /*given*/) {
  os::Fd socket = fork_tasks(state->agent.value());
  if (!socket) return {};
  state->agent.reset();
  auto variables = become_task(std::move(socket), state->agent_pid);
  for (const auto& [stream, text] : state->printed_at_start) os::write_all(stream, text);
  return variables;
}

Words begin_task(Given /*given*/) {
  state->handover.emplace(state->graph, state->process);
  state->record.emplace(state->process, state->planner.request().plan, state->planner.unknown());
  return {};
}

bool is_own(const std::string& module, const std::string& place) {
  const Program& program = state->planner.request().program;
  // The package that `-m` names is the program, wherever it lies.
  const bool is_program = program.kind == ProgramKind::module && module != "oarlock" &&
                          top_level(program.target) == module;
  return is_program || (!place.empty() && !state->process.is_installed(place));
}

/// The hook's own modules are in sys.modules, where the program would find them ahead of its own.
void require_unshadowed(Given modules) {
  for (const auto& folder : state->process.search_path()) {
    for (const auto& name : state->process.holds_libraries(folder) ? Given() : modules) {
      const fs::path stem = fs::path(folder) / name;
      if (access((stem.string() + ".py").c_str(), F_OK) == 0 ||
          access((stem / "__init__.py").c_str(), F_OK) == 0) {
        refuse_to_preload(fmt::format("your own {} has the name of a standard module", name));
      }
    }
  }
}

/// Takes a module's name and its place. Returns "yes" if it may be imported.
Words enter(Given given) {
  const std::string& name = given[0];
  const auto& excluded = state->planner.request().plan.excluded;
  const auto importer = state->observer.current();
  const bool is_users = is_own(top_level(name), given[1]);
  if (is_users && importer) {
    state->hazards.add(*importer, "imports your own " + name, "rename that if it is not meant to");
  }
  if (is_users || (!importer && excluded.contains(name))) return {};
  state->observer.enter(name, state->planner.secrets());
  if (excluded.contains(name)) state->hazards.exclude(state->module(""), excluded.at(name));
  return yes_if(true);
}

Words next_step(Given /*given*/) {
  const auto step = state->planner.next_step();
  Words words{step.module, join(step.names, " ")};
  for (const auto& [name, value] : step.changes) words.push_back(assignment(name, value));
  return words;
}

/// Past its start-up a task imports the module for itself, if it can. Otherwise this never returns.
void handle(const Conflict& conflict) {
  TaskRecord& record = state->record.value();
  const std::string& name = state->graph.modules[conflict.module].name;
  if (!record.is_starting() && !state->graph.modules[conflict.module].is_native) {
    return state->handover.value().give_up(conflict.module);
  }
  const std::string reason = fmt::format("importing {} {}", name, conflict.cause);
  if (!record.reject(name, reason, conflict.variables)) {
    throw std::runtime_error(reason + ", but it was preloaded; run the job with --cold-start");
  }
  while (true) pause();
}

/// Returns the number of the part's import, its doubtful names, and its modules.
Words next_part(Given given) {
  const Handover& handover = state->handover.value();
  const TaskRecord& record = state->record.value();
  while (const auto part = handover.next_part(given[0])) {
    if (const auto conflict =
            handover.check(*part, record.is_by_statement(), record.is_starting())) {
      handle(*conflict);
      continue;
    }
    Words words{std::to_string(part->import), join(handover.doubtful_names(*part), " ")};
    for (const size_t index : part->modules) {
      const Module& module = state->graph.modules[index];
      if (module.loaded != 0) words.push_back(module.name);
    }
    return words;
  }
  return {};
}

Words take_part(Given given) {
  Handover& handover = state->handover.value();
  Words words;
  for (const size_t index : handover.take(handover.next_part(given[0]).value())) {
    const Effect& effect = state->graph.effects[index];
    // What was printed may hold any byte, so the interpreter only says when to print it.
    words.push_back(static_cast<char>(effect.kind) +
                    (effect.kind == Effect::Kind::output ? std::to_string(index) : effect.text));
  }
  return words;
}

void print(Given given) {
  const Effect& effect = state->graph.effects.at(std::stoul(given[0]));
  os::write_all(effect.stream, effect.text);
}

template <class Body>
std::function<Words(Given)> with_no_answer(Body body) {
  return [body](Given given) {
    body(given);
    return Words();
  };
}

// clang-format off
const std::unordered_map<std::string, std::function<Words(Given)>>& calls() {
  static const auto* table = new std::unordered_map<std::string, std::function<Words(Given)>>{
    {"open", with_no_answer([](Given g) { state = new State(g); })},
    {"update", with_no_answer([](Given g) { state->process.update(g[0], g.subspan(1)); })},
    {"is_own", [](Given g) { return yes_if(is_own(g[0], g[1])); }},
    {"is_installed", [](Given g) { return yes_if(state->process.is_installed(g[0])); }},
    {"holds_libraries", [](Given g) { return yes_if(state->process.holds_libraries(g[0])); }},

    {"receive", receive},
    {"arguments", [](Given) { return state->planner.request().program.arguments; }},
    {"sources", [](Given) { return state->planner.request().program.sources; }},
    {"refuse", with_no_answer([](Given g) { refuse_to_preload(g[0]); })},
    {"require_unshadowed", with_no_answer(require_unshadowed)},
    {"answer", with_no_answer([](Given) { tell_agent(state->planner.answer()); })},
    {"fork", fork_all},

    {"begin_head", [](Given) { return yes_if(state->planner.begin_head()); }},
    {"is_unknown", [](Given g) { return yes_if(state->planner.unknown().contains(g[0])); }},
    {"head_file", with_no_answer([](Given g) { state->planner.head().files.insert(g[0]); })},
    {"head_setting", with_no_answer([](Given g) { state->planner.head().imports.back().settings.push_back({g[0], g[1], !g[2].empty()}); })},
    {"head_import", with_no_answer([](Given g) { state->planner.head().add_import(g[0], rest_of(g, 1)); })},
    {"head_lazy_part", with_no_answer([](Given g) { state->planner.head().lazy_parts.push_back({g[0], g[1], {g.begin() + 2, g.end()}}); })},

    {"begin_steps", [](Given) { return yes_if(state->planner.begin_steps()); }},
    {"next_step", next_step},
    {"enter", enter},
    {"leave", with_no_answer([](Given g) { state->observer.leave(!g[0].empty(), !g[1].empty(), g.subspan(2)); })},
    {"alias", with_no_answer([](Given g) { state->observer.add_alias(g[0]); })},
    {"read", with_no_answer([](Given g) { state->observer.note_read(g[0]); })},
    {"read_settings", with_no_answer([](Given g) { state->observer.note_read(std::string(settings_variable) + g[0]); })},
    {"effect", with_no_answer([](Given g) { state->observer.add_python_effect(state->module(g[0]), g[1]); })},
    {"hazard", with_no_answer([](Given g) { state->hazards.add(state->module(g[0]), g[1]); })},
    {"library_hazard", with_no_answer([](Given g) { state->hazards.add_library(state->module(g[0]), g[1]); })},
    {"temporary", with_no_answer([](Given g) { state->hazards.note_temporary(state->module(""), g[0]); })},
    {"exit_handler", with_no_answer([](Given) { state->hazards.note_exit_handler(state->module("")); })},
    {"settle", with_no_answer([](Given) { state->hazards.settle(); })},

    {"begin_task", begin_task},
    {"is_of_interest", [](Given g) { return yes_if(state->handover.value().holds(g[0]) || state->record.value().wants_import()); }},
    {"changed_by_program", with_no_answer([](Given g) { state->process.set_changed_by_program({g.begin(), g.end()}); })},
    {"begin_import", with_no_answer([](Given g) { state->record.value().begin(g[0], !g[1].empty(), state->handover.value().holds(g[0])); })},
    {"end_import", with_no_answer([](Given g) { state->record.value().end(!g[0].empty()); })},
    {"next_part", next_part},
    {"reject", with_no_answer([](Given g) { handle({state->module(g[0]), g[1]}); })},
    {"take_part", take_part},
    {"print", with_no_answer(print)},
    {"end_start_up", with_no_answer([](Given) { state->record.value().end_start_up(); })},
    {"exit", with_no_answer([](Given g) { state->record.value().send(!g[0].empty()); })},
  };
  return *table;
}
// clang-format on

}  // namespace
}  // namespace oarlock::warm

/// Takes the name of a call and its arguments, each ending in a zero. The answer has the same form,
/// and begins with the text of any error. It is handed to `keep`, whose result is returned, because
/// another thread of the interpreter's may make a call before this one has read its answer.
OARLOCK_EXPORTED void* oarlock_warm_call(const char* request, size_t size,
                                         void* (*keep)(const char*, ssize_t)) {
  using namespace oarlock::warm;
  // What this library does for itself is not the import's doing.
  oarlock_record_events(false);
  std::string text(1, '\0');
  try {
    const auto words = oarlock::split({request, size}, '\0');
    for (const auto& word : calls().at(words[0])(Given(words).subspan(1))) text += word + '\0';
  } catch (const std::exception& error) {
    text.insert(0, error.what());
  }
  oarlock_record_events(state != nullptr && state->observer.current());
  return keep(text.data(), std::ssize(text));
}

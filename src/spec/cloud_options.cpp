#include <algorithm>
#include <array>
#include <cstdio>

#include "spec/draft.hpp"

namespace oarlock {
namespace {

using Given = const std::string&;

void set_tier(Draft& draft, Given text) {
  std::string name = lower_case(text);
  std::ranges::replace(name, '-', '_');
  if (name == "basic_tpu") refuse("Oarlock cannot give a job a TPU");
  draft.cloud.tier = parse_enum<ScaleTier>(name);
}

void set_accelerator(Draft& draft, const char* role, Given text) {
  if (lower_case(text).find("tpu") != std::string::npos) refuse("Oarlock cannot give a job a TPU");
  for (const auto& part : split(text, ',')) {
    if (!trimmed(part).starts_with("count=")) continue;
    draft.cloud.accelerators[role] = parse_count(trimmed(part).substr(6), 0, 1024);
    return;
  }
  refuse("'{}' is not count=N,type=T", text);
}

void set_runtime(Draft& draft, Given text) {
  const auto parts = split(text, '.');
  if (parts.size() < 2) refuse("'{}' is not a version such as 2.11", text);
  draft.cloud.old_runtime =
      std::pair(parse_count(parts[0], 0, 99), parse_count(parts[1], 0, 99)) < std::pair(2, 1);
}

void add_labels(Draft& draft, Given text) {
  for (const auto& label : split(text, ',')) {
    const auto equals = label.find('=');
    if (equals == label.npos || equals == 0) refuse("'{}' is not KEY=VALUE", label);
    draft.spec.labels[label.substr(0, equals)] = label.substr(equals + 1);
  }
}

void set_program(Draft& draft, ProgramKind kind, Given target) {
  draft.spec.run.program.kind = kind;
  draft.spec.run.program.target = target;
}

void of_no_use(Draft& /*draft*/, Given /*text*/) {}
void no_image(Draft& /*draft*/, Given /*text*/) {
  refuse(
      "Oarlock runs no container images; choose the environment with --python and --requirements");
}
void no_volume(Draft& /*draft*/, Given /*text*/) {
  refuse("Oarlock mounts no volumes; tasks see their host's own folders");
}
void no_command(Draft& /*draft*/, Given /*text*/) {
  refuse("Oarlock runs no commands around the training; wrap it in a script and use --program");
}
void no_selector(Draft& /*draft*/, Given /*text*/) {
  refuse("Oarlock has no node labels; on Ray, use --resource NAME=AMOUNT");
}
void no_service(Draft& /*draft*/, Given /*text*/) {
  refuse("Oarlock cannot honour this cloud setting; leave it out");
}

constexpr std::string_view what = "Program";
constexpr std::string_view clouds = "From ML Engine and Cloud-ML";
constexpr auto ignored = Origin::ignored;

// clang-format off
constexpr auto cloud_table = std::to_array<Option>({
  {"module-name", 'm', "MODULE", what, "A Python module",
   [](Draft& d, Given v) { set_program(d, ProgramKind::module, v); }},
  {"script", 0, "FILE", what, "A Python script",
   [](Draft& d, Given v) { set_program(d, ProgramKind::script, v); }},
  {"program", 0, "FILE", what, "Any executable",
   [](Draft& d, Given v) { set_program(d, ProgramKind::executable, v); }},
  {"job-args", 'a', "TEXT", what, "Its arguments as one string, with quotes as in a shell",
   [](Draft& d, Given v) { d.spec.run.program.arguments = split_words(v); }},
  {"args", 0, "WORDS", "", "", [](Draft& d, Given v) { d.spec.run.program.arguments = split(v, '\0'); }},
  {"working-folder", 0, "FOLDER", what, "Act as if submitted from this folder",
   [](Draft& d, Given v) { d.spec.working_folder = v; }},

  {"ml-engine", 0, "", "", "", [](Draft& d, Given) { d.spec.ml_engine = true; d.spec.run.until = Until::lead; }},
  {"scale-tier", 0, "TIER", clouds, "BASIC, STANDARD_1, PREMIUM_1, BASIC_GPU or CUSTOM", set_tier},
  {"master-machine-type", 0, "TYPE", clouds, "Such as n1-standard-4",
   [](Draft& d, Given v) { d.cloud.machines["chief"] = machine_type(v); }},
  {"worker-machine-type", 0, "TYPE", clouds, "With --worker-count",
   [](Draft& d, Given v) { d.cloud.machines["worker"] = machine_type(v); }},
  {"parameter-server-machine-type", 0, "TYPE", clouds, "With --parameter-server-count",
   [](Draft& d, Given v) { d.cloud.machines["ps"] = machine_type(v); }},
  {"evaluator-machine-type", 0, "TYPE", clouds, "With --evaluator-count",
   [](Draft& d, Given v) { d.cloud.machines["evaluator"] = machine_type(v); }},
  {"evaluator-count", 0, "N", clouds, "Evaluators",
   [](Draft& d, Given v) { d.role("evaluator").count = parse_count(v, 0, max_tasks_per_job); }},
  {"master-accelerator", 0, "count=N,type=T", clouds, "N GPUs, of whatever type there is",
   [](Draft& d, Given v) { set_accelerator(d, "chief", v); }},
  {"worker-accelerator", 0, "count=N,type=T", clouds, "The same for each worker",
   [](Draft& d, Given v) { set_accelerator(d, "worker", v); }},
  {"parameter-server-accelerator", 0, "count=N,type=T", clouds, "And each parameter server",
   [](Draft& d, Given v) { set_accelerator(d, "ps", v); }},
  {"evaluator-accelerator", 0, "count=N,type=T", clouds, "And each evaluator",
   [](Draft& d, Given v) { set_accelerator(d, "evaluator", v); }},
  {"labels", 0, "K=V,...", clouds, "For `jobs list --label`", add_labels},
  {"runtime-version", 0, "X.Y", clouds, "Installs nothing; below 2.1, the lead is called master", set_runtime, ignored},
  {"region", 0, "NAME", clouds, "Accepted, and of no use here", of_no_use, ignored},
  {"project", 0, "NAME", "", "", of_no_use, ignored},
  {"staging-bucket", 0, "URL", "", "", of_no_use, ignored},
  {"python-version", 0, "X.Y", "", "", of_no_use, ignored},
  {"stock-framework", 'F', "NAME", "", "",
   [](Draft& d, Given v) { if (lower_case(v) == "mxnet") d.spec.framework = Framework::mxnet; }, ignored},
  {"framework-version", 'V', "X.Y", "", "", of_no_use, ignored},
  {"gpu-type", 0, "NAME", "", "", of_no_use, ignored},
  {"gpu-memory", 0, "SIZE", "", "", of_no_use, ignored},
  {"priority-class", 0, "NAME", "", "", of_no_use, ignored},
  {"async", 0, "", "", "", of_no_use},

  {"docker-image", 'd', "NAME", "", "", no_image},
  {"docker-command", 0, "TEXT", "", "", no_image},
  {"master-image-uri", 0, "URI", "", "", no_image},
  {"worker-image-uri", 0, "URI", "", "", no_image},
  {"parameter-server-image-uri", 0, "URI", "", "", no_image},
  {"evaluator-image-uri", 0, "URI", "", "", no_image},
  {"volume-type", 0, "NAME", "", "", no_volume},
  {"volume-path", 0, "PATH", "", "", no_volume},
  {"mount-path", 0, "PATH", "", "", no_volume},
  {"mount-read-only", 0, "BOOL", "", "", no_volume},
  {"prepare-command", 0, "TEXT", "", "", no_command},
  {"finish-command", 0, "TEXT", "", "", no_command},
  {"node-selector-key", 0, "KEY", "", "", no_selector},
  {"node-selector-value", 0, "VALUE", "", "", no_selector},
  {"service-account", 0, "NAME", "", "", no_service},
  {"tpu-tf-version", 0, "X.Y", "", "", no_service},
  {"kms-key", 0, "NAME", "", "", no_service},
  {"network", 0, "NAME", "", "", no_service},
  {"hyperparameters", 0, "SPEC", "", "", no_service},
});

constexpr auto aliases = std::to_array<std::pair<std::string_view, std::string_view>>({
  {"job-name", "name"}, {"module", "module-name"}, {"trainer-uri", "packages"}, {"cpu-limit", "cpus"}, {"gpu-limit", "gpus"},
  {"ps-count", "ps"}, {"parameter-server-count", "ps"}, {"worker-count", "workers"}, {"filename", "file"}, {"config", "file"},
  {"task-name", "task"},
  {"-gt", "gpu-type"}, {"-gm", "gpu-memory"}, {"-dc", "docker-command"}, {"-vt", "volume-type"}, {"-vp", "volume-path"},
  {"-mp", "mount-path"}, {"-mro", "mount-read-only"}, {"-pc", "prepare-command"}, {"-fc", "finish-command"},
  {"-nsk", "node-selector-key"}, {"-nsv", "node-selector-value"},
});
// clang-format on

}  // namespace

std::span<const Option> cloud_options() { return cloud_table; }

std::string_view resolve_alias(std::string_view name) {
  const auto* found =
      std::ranges::find(aliases, name, [](const auto& alias) { return alias.first; });
  return found != aliases.end() ? found->second : name;
}

std::vector<std::string> split_words(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (quote != '\'' && text.substr(at).starts_with("\\\n")) {
      ++at;
      continue;
    }
    if (quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    const bool escapes =
        letter == '\\' && at + 1 < text.size() &&
        (quote == 0 ||
         (quote == '"' && std::string_view("\"\\$`").find(text[at + 1]) != text.npos));
    if (escapes) {
      words.back() += text[++at];
    } else if (quote == 0 ? letter == '"' || letter == '\'' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0) refuse("a {} is not closed", quote);
  return words;
}

}  // namespace oarlock

#include "spec/options.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "spec/draft.hpp"

namespace oarlock {
namespace {

using Text = const std::string&;

int parse_port(Text text) { return parse_count(text, 0, 65535); }

int parse_processes(const Draft& draft, Text text) {
  const std::string word = lower_case(text);
  if (word == "gpu" && draft.machine.gpus == 0) {
    refuse("'gpu' needs a GPU, and this machine has none");
  }
  if (word == "gpu" || (word == "auto" && draft.machine.gpus > 0)) return draft.machine.gpus;
  if (word == "cpu" || word == "auto") return draft.machine.cores;
  return parse_count(text, 1, max_tasks_per_host);
}

StreamChoice parse_streams(Text text) {
  if (text.find(':') == text.npos) return {.everyone = parse_count(text, 0, 3)};
  StreamChoice choice;
  for (const auto& entry : split(text, ',')) {
    const auto parts = split(entry, ':');
    if (parts.size() != 2) refuse("'{}' is not LOCAL_RANK:STREAMS, such as 0:3", entry);
    choice.by_local_rank[parse_count(parts[0], 0, max_tasks_per_host)] =
        parse_count(parts[1], 0, 3);
  }
  return choice;
}

void add_variable(Draft& draft, Text text) {
  const std::string name = text.substr(0, text.find('='));
  if (name.empty()) refuse("the variable has no name; write NAME=VALUE or NAME");
  draft.spec.environment.erase(name);
  std::erase(draft.spec.secret_variables, name);
  if (name == text) {
    draft.spec.secret_variables.push_back(name);
  } else {
    draft.spec.environment[name] = text.substr(name.size() + 1);
  }
}

void keep_best(Draft& draft, Text text) {
  // Read from the right, since a metric's own name may hold colons.
  auto parts = split(text, ':');
  Best best;
  if (parts.size() > 2 && !parts.back().empty() &&
      std::isdigit(static_cast<unsigned char>(parts.back()[0])) != 0) {
    best.count = parse_count(parts.back(), 1, INT32_MAX);
    parts.pop_back();
  }
  if (parts.size() < 2 || parts[0].empty()) {
    refuse("'{}' is not METRIC:min or METRIC:max, such as loss:min:3", text);
  }
  best.order = parse_enum<Order>(parts.back());
  best.metric = join(std::span(parts).first(parts.size() - 1), ":");
  draft.spec.run.retention.best = best;
}

void add_resource(Draft& draft, Text text) {
  const auto equals = text.rfind('=');
  if (equals == text.npos || equals == 0) refuse("'{}' is not NAME=AMOUNT", text);
  draft.resources.custom[text.substr(0, equals)] = parse_amount(text.substr(equals + 1));
}

void add_dataset(Draft& draft, Text text) {
  const auto equals = text.find('=');
  if (equals == text.npos || equals + 1 == text.size()) {
    refuse("'{}' is not NAME=PATH, such as train=rows.parquet", text);
  }
  const std::string name = text.substr(0, equals);
  const std::string path = text.substr(equals + 1);
  check_name(name);
  draft.spec.run.datasets[name] =
      path.find("://") != path.npos ? path : std::filesystem::absolute(path).string();
}

void one_of(Text text, std::initializer_list<std::string> allowed) {
  if (std::ranges::find(allowed, text) != allowed.end()) return;
  refuse("Oarlock cannot honour '{}'; it takes: {}", text, join(allowed, ", "));
}

void set_framework(Draft& draft, Text text) {
  const std::string name = lower_case(text);
  const bool always_served = name == "pytorch" || name == "torch" || name == "tensorflow";
  draft.spec.framework = always_served ? std::nullopt : std::optional(parse_enum<Framework>(name));
}

void set_nodes(Draft& draft, Text text) {
  constexpr int most_nodes = 10'000;
  const auto bounds = split(text, ':');
  const bool is_range = bounds.size() == 2;
  const int least = parse_count(is_range ? bounds[0] : text, 1, most_nodes);
  ClusterSpec& cluster = draft.spec.cluster;
  cluster.nodes = is_range ? parse_count(bounds[1], least, most_nodes) : least;
  cluster.min_nodes = least < cluster.nodes ? least : 0;
}

void set_package_path(Draft& draft, Text text) {
  draft.spec.packages.path = text;
  draft.spec.packages.of_code = true;
  const std::string folder = text.substr(0, text.find_last_not_of('/') + 1);
  const auto slash = folder.rfind('/');
  const std::string leaf = folder.substr(slash + 1);
  // By name, since the package may be a link to somewhere else.
  draft.spec.code.root =
      leaf == "." || leaf == ".." ? folder + "/.." : folder.substr(0, slash + 1) + ".";
}

void no_effect(Draft& /*draft*/, Text /*text*/) {}
void unsupported(Draft& /*draft*/, Text /*text*/) {
  refuse("Oarlock cannot honour this torchrun option; leave it out");
}

constexpr std::string_view job = "Job";
constexpr std::string_view tasks = "Tasks";
constexpr std::string_view where = "Where it runs";
constexpr std::string_view code = "Code";
constexpr std::string_view ending = "Ending and failing";
constexpr std::string_view checkpoints = "Checkpoints and reports";
constexpr std::string_view start = "Start";
constexpr std::string_view from_torchrun = "From torchrun";
constexpr auto torchrun = Origin::torchrun;

// clang-format off
constexpr auto options = std::to_array<Option>({
  {"name", 'n', "NAME", job, "The job's name; one is made up when absent",
   [](Draft& d, Text v) { check_name(v); d.spec.name = v; }},
  {"resume", 0, "", job, "Go on with the job of that name, if there is one, from its newest checkpoint",
   [](Draft& d, Text) { d.spec.run.resume = true; }},
  {"env", 0, "K[=V]", job, "Set a variable, or pass one on without recording its value", add_variable},
  {"python", 0, "EXE", job, "The tasks' interpreter",
   [](Draft& d, Text v) { d.spec.python = v; }},
  {"job-dir", 0, "FOLDER", job, "The program's output folder, passed to it as --job-dir",
   [](Draft& d, Text v) { d.spec.job_dir = v; }},
  {"dataset", 0, "NAME=PATH", job, "Files for get_dataset_shard(NAME): a file, folder, pattern or URL; repeatable", add_dataset},

  {"nproc-per-node", 0, "N|gpu|cpu|auto", tasks, "Workers on each host",
   [](Draft& d, Text v) { d.role("worker"); d.spec.cluster.workers_per_node = parse_processes(d, v); }, torchrun},
  {"workers", 'w', "N", tasks, "Workers in all (default 1)",
   [](Draft& d, Text v) {
     d.role("worker").count = parse_count(v, 1, max_tasks_per_job);
     d.spec.cluster.workers_per_node = 0;
   }},
  {"min-workers", 0, "N", tasks, "Go on with as few as this, if hosts are missing",
   [](Draft& d, Text v) { d.spec.cluster.min_workers = parse_count(v, 1, max_tasks_per_job); }},
  {"ps", 'p', "N", tasks, "Parameter servers",
   [](Draft& d, Text v) { d.role("ps").count = parse_count(v, 0, max_tasks_per_job); }},
  {"role", 0, "NAME=COUNT[,cpus=C][,memory=M][,gpus=G]", tasks,
   "Any role, repeatable; a bare NAME is torchrun's label for the workers",
   [](Draft& d, Text v) { d.add_role(v); }, torchrun},
  {"framework", 0, "jax|mxnet", tasks, "Set that framework's variables too; PyTorch and TensorFlow need no flag", set_framework},
  {"lead", 0, "chief|master", tasks, "What the lead's role is called",
   [](Draft& d, Text v) { one_of(v, {"chief", "master"}); d.lead_name = v; }},
  {"cpus", 'c', "C", tasks, "CPUs for each task; may be a fraction",
   [](Draft& d, Text v) { d.resources.cpus = parse_amount(v); }},
  {"memory", 0, "SIZE", tasks, "Memory for each task, such as 512M",
   [](Draft& d, Text v) { d.resources.memory = parse_bytes(v); d.resources.memory_is_limit = false; }},
  {"memory-limit", 'M', "SIZE", tasks, "The same, and a task that uses more is killed",
   [](Draft& d, Text v) { d.resources.memory = parse_bytes(v); d.resources.memory_is_limit = true; }},
  {"resource", 0, "NAME=AMOUNT", tasks, "A cluster's custom resource, for each task; repeatable", add_resource},
  {"reserve-timeout", 0, "TIME", tasks, "Give up if there is no room by then (default: wait)",
   [](Draft& d, Text v) { d.spec.reserve_timeout = parse_duration(v); }},
  {"gpus", 'g', "G", tasks, "GPUs for each task",
   [](Draft& d, Text v) { d.resources.gpus = parse_amount(v); d.chose_gpus = true; }},
  {"gpu-visibility", 0, "job|task", tasks, "Whether a task sees the job's GPUs or only its own",
   [](Draft& d, Text v) { d.spec.gpu_visibility = parse_enum<GpuVisibility>(v); }},
  {"start-port", 0, "PORT", tasks, "Give the tasks consecutive ports from this one",
   [](Draft& d, Text v) { d.spec.rendezvous.start_port = parse_port(v); }},

  {"engine", 0, "local|ray", where, "This machine (the default), or a Ray cluster",
   [](Draft& d, Text v) { d.spec.cluster.engine = parse_enum<EngineKind>(v); }},
  {"address", 0, "HOST:PORT", where, "The Ray cluster (default: RAY_ADDRESS, else this machine's)",
   [](Draft& d, Text v) { d.spec.cluster.address = v; }},
  {"placement", 0, "pack|spread", where, "On Ray: as few nodes as possible (the default), or as many",
   [](Draft& d, Text v) { d.spec.cluster.placement = parse_enum<Spread>(v); }},
  {"nnodes", 0, "N|MIN:MAX", where, "The number of hosts, each of which runs this command", set_nodes, torchrun},
  {"node-rank", 0, "I", where, "This host's index (default: node 0 is the one that has the endpoint)",
   [](Draft& d, Text v) { d.spec.cluster.node_rank = parse_count(v, 0, max_tasks_per_job); }, torchrun},
  {"rdzv-endpoint", 0, "HOST:PORT", where, "Node 0's address",
   [](Draft& d, Text v) { d.endpoint = v; }, torchrun},
  {"secret-file", 0, "FILE", where, "The hosts' shared secret (default: OARLOCK_SECRET)",
   [](Draft& d, Text v) { d.spec.cluster.secret_file = v; }},
  {"local-addr", 0, "HOST", where, "This host's address (default: the one that reaches node 0)",
   [](Draft& d, Text v) { d.spec.cluster.local_address = v; }, torchrun},
  {"code", 0, "FOLDER", code, "What is copied for the job (default: the script's folder)",
   [](Draft& d, Text v) { d.spec.code.root = v; }},
  {"package-path", 0, "FOLDER", code, "The module's package; its parent is copied", set_package_path},
  {"packages", 'u', "PATH|URL,...", code, "Source archives, wheels or projects to install",
   [](Draft& d, Text v) { for (const auto& one : split(v, ',')) d.spec.packages.given.push_back(one); }},
  {"requirements", 0, "FILE", code, "A requirements file to install; repeatable",
   [](Draft& d, Text v) { d.spec.packages.requirements.push_back(v); }},

  {"max-restarts", 0, "N", ending, "Restart the gang after any failure, N times in all",
   [](Draft& d, Text v) { d.spec.run.max_restarts = parse_count(v, 0, 2'000'000'000); }, torchrun},
  {"hang-timeout", 0, "TIME", ending, "Count this long with no output, report or save as a fault",
   [](Draft& d, Text v) {
     d.spec.hang_timeout = parse_duration(v);
     if (d.spec.hang_timeout == Seconds(0)) refuse("it must be above zero; leave it out for no limit");
   }},
  {"grace", 0, "TIME", ending, "Time to save after a preemption, and between TERM and KILL (default 30s)",
   [](Draft& d, Text v) { d.spec.grace = parse_duration(v); }},
  {"time-limit", 0, "TIME", ending, "Cancel the job this long after it began to run",
   [](Draft& d, Text v) { d.spec.time_limit = parse_duration(v); }},
  {"until", 0, "all|lead", ending, "Whose exit ends the training (default all)",
   [](Draft& d, Text v) { d.spec.run.until = parse_enum<Until>(v); }},

  {"from-checkpoint", 0, "PATH|JOB|URL", checkpoints, "Start from this checkpoint until the job has its own",
   [](Draft& d, Text v) { d.spec.run.from_checkpoint = v; }},
  {"checkpoint-url", 0, "URL", checkpoints, "Mirror committed checkpoints there; --resume looks there too",
   [](Draft& d, Text v) { d.spec.run.checkpoint_url = v; }},
  {"checkpoint-dir", 0, "FOLDER|URL", checkpoints, "Keep checkpoints there, and not in the job's folder",
   [](Draft& d, Text v) { d.spec.run.checkpoint_dir = v; }},
  {"persist-every", 0, "TIME", checkpoints, "Write a checkpoint this often, and keep the saves in between in memory",
   [](Draft& d, Text v) { d.spec.run.persist_every = parse_duration(v); }},
  {"trust", 0, "", checkpoints, "Let that checkpoint hold pickled objects, which can run code",
   [](Draft& d, Text) { d.spec.run.trust = true; }},
  {"keep", 0, "N|all", checkpoints, "Keep the newest N checkpoints (default all)",
   [](Draft& d, Text v) {
     d.spec.run.retention.last = lower_case(v) == "all" ? INT32_MAX : parse_count(v, 1, INT32_MAX);
   }},
  {"keep-best", 0, "METRIC:min|max[:K]", checkpoints, "Keep the best K (default 1), and the newest", keep_best},
  {"tensorboard", 0, "", checkpoints, "Serve the reports with TensorBoard while the job runs",
   [](Draft& d, Text) { d.spec.tensorboard.enabled = true; }},
  {"event-log", 0, "FOLDER", checkpoints, "The same, for a folder where the program writes events too",
   [](Draft& d, Text v) { d.spec.tensorboard.enabled = true; d.spec.tensorboard.folder = v; }},
  {"tensorboard-host", 0, "ADDRESS", checkpoints, "Where TensorBoard listens (default 127.0.0.1)",
   [](Draft& d, Text v) { d.spec.tensorboard.host = v; }},
  {"tensorboard-port", 0, "PORT", checkpoints, "Its port (default: a free one)",
   [](Draft& d, Text v) { d.spec.tensorboard.port = parse_port(v); }},

  {"cold-start", 0, "", start, "Start every task as a fresh interpreter",
   [](Draft& d, Text) { d.spec.cold_start = true; }},
  {"preload", 0, "MODULE", start, "Preload this module on a first launch too; repeatable",
   [](Draft& d, Text v) { d.spec.run.program.preload.push_back(v); }},
  {"keep-warm", 0, "TIME", start, "Leave the warm interpreter up for the next launch (default: OARLOCK_KEEP_WARM)",
   [](Draft& d, Text v) { d.spec.keep_warm = parse_duration(v); }},
  {"collectives", 0, "shm|gloo", start, "shm: a program's Gloo groups use shared memory within a host",
   [](Draft& d, Text v) { one_of(v, {"shm", "gloo"}); d.spec.environment["OARLOCK_COLLECTIVES"] = v; }},

  {"standalone", 0, "", from_torchrun, "Use a rendezvous of the job's own, as is the default",
   [](Draft& d, Text) { d.standalone = true; }, torchrun},
  {"master-addr", 0, "HOST", from_torchrun, "MASTER_ADDR; with --nnodes, the endpoint's host",
   [](Draft& d, Text v) { d.spec.rendezvous.master_address = v; }, torchrun},
  {"master-port", 0, "PORT", from_torchrun, "MASTER_PORT; with --nnodes, the endpoint's port",
   [](Draft& d, Text v) { d.spec.rendezvous.master_port = parse_port(v); }, torchrun},
  {"rdzv-backend", 0, "static|c10d", from_torchrun, "c10d ignores --node-rank, as in torchrun",
   [](Draft& d, Text v) { one_of(v, {"static", "c10d"}); d.static_rendezvous = v == "static"; }, torchrun},
  {"rdzv-id", 0, "ID", from_torchrun, "TORCHELASTIC_RUN_ID (default: the job's name)",
   [](Draft& d, Text v) { d.spec.rendezvous.run_id = v; }, torchrun},
  {"log-dir", 0, "FOLDER", from_torchrun, "Where --redirects and --tee write",
   [](Draft& d, Text v) { d.spec.output.log_dir = v; }, torchrun},
  {"redirects", 'r', "STREAMS", from_torchrun, "Keep streams off the terminal: 1 out, 2 error, 3 both, or 0:1,1:3",
   [](Draft& d, Text v) { d.spec.output.redirects = parse_streams(v); }, torchrun},
  {"tee", 't', "STREAMS", from_torchrun, "Write streams to --log-dir and the terminal",
   [](Draft& d, Text v) { d.spec.output.tee = parse_streams(v); }, torchrun},
  {"local-ranks-filter", 0, "0,1", from_torchrun, "Show only these local ranks",
   [](Draft& d, Text v) {
     d.spec.output.shown_local_ranks.clear();
     for (const auto& rank : split(v, ',')) {
       d.spec.output.shown_local_ranks.push_back(parse_count(rank, 0, max_tasks_per_host));
     }
   }, torchrun},
  {"shutdown-timeout", 0, "TIME", from_torchrun, "The same as --grace",
   [](Draft& d, Text v) { d.spec.grace = parse_duration(v); }, torchrun},
  {"monitor-interval", 0, "TIME", from_torchrun, "Not needed: failures are noticed at once",
   [](Draft&, Text v) { parse_duration(v); }, torchrun},
  {"rdzv-conf", 0, "K=V,...", from_torchrun, "Not needed: see --reserve-timeout", no_effect, torchrun},
  {"run-path", 0, "", from_torchrun, "Not needed: the script runs as __main__", no_effect, torchrun},
  {"start-method", 0, "METHOD", from_torchrun, "Not needed: torchrun ignores it for scripts too",
   [](Draft&, Text v) { one_of(v, {"spawn", "fork", "forkserver"}); }, torchrun},
  {"logs-specs", 0, "NAME", "", "", [](Draft&, Text v) { one_of(v, {"default"}); }, torchrun},
  {"event-log-handler", 0, "NAME", "", "", [](Draft&, Text v) { one_of(v, {"null"}); }, torchrun},
  {"duplicate-stdout-filters", 0, "TEXT", "", "", unsupported, torchrun},
  {"duplicate-stderr-filters", 0, "TEXT", "", "", unsupported, torchrun},
  {"numa-binding", 0, "MODE", "", "", unsupported, torchrun},
  {"signals-to-handle", 0, "SIGNALS", "", "", unsupported, torchrun},
  {"virtual-local-rank", 0, "", "", "", unsupported, torchrun},
});
// clang-format on

}  // namespace

std::span<const Option> job_options() { return options; }

const Option* find_option(std::string_view name) {
  std::string hyphenated(name);
  std::ranges::replace(hyphenated, '_', '-');
  for (const auto table : {job_options(), cloud_options()}) {
    const auto found = std::ranges::find(table, resolve_alias(hyphenated), &Option::name);
    if (found != table.end()) return &*found;
  }
  return nullptr;
}

Setting arguments_setting(std::span<const std::string> arguments) {
  Setting setting{"args"};
  for (const auto& argument : arguments) setting.value.append(argument).push_back('\0');
  return setting;
}

bool has_setting(std::span<const Setting> settings, std::string_view option) {
  return std::ranges::find(settings, option, &Setting::option) != settings.end();
}

JobSpec make_spec(std::span<const Setting> settings, Program program, const MachineFacts& machine) {
  Draft draft{.machine = machine};
  draft.spec.run.program = std::move(program);
  for (const auto& setting : settings) {
    const Option* option = find_option(setting.option);
    if (option == nullptr) refuse("unknown option --{}", setting.option);
    try {
      option->apply(draft, setting.value);
    } catch (const std::invalid_argument& error) {
      refuse("{}{}: {}", setting.origin.empty() ? "--" : setting.origin + ": ", option->name,
             error.what());
    }
  }
  return draft.finish();
}

}  // namespace oarlock

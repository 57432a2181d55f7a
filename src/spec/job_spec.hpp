#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "spec/values.hpp"

namespace oarlock {

constexpr int max_tasks_per_job = 100'000;
constexpr int max_tasks_per_host = 4096;

/// What one task reserves. Zero means that it declares none.
struct Resources {
  double cpus = 0;
  uint64_t memory = 0;
  double gpus = 0;
  /// Whether a task that uses more than its memory is killed.
  bool memory_is_limit = false;
  /// Resources that only a cluster knows of.
  std::map<std::string, double> custom;
  OARLOCK_FIELDS(cpus, memory, gpus, memory_is_limit, custom)
};

/// Ranked tasks train, services are stopped when they have finished, and an evaluator may go on.
OARLOCK_ENUM(Duty, ranked, service, evaluator)

struct Role {
  std::string name;
  int count = 1;
  Duty duty = Duty::ranked;
  Resources resources;
  OARLOCK_FIELDS(name, count, duty, resources)
};

OARLOCK_ENUM(ProgramKind, script, module, executable)

struct Program {
  ProgramKind kind = ProgramKind::script;
  std::string target;
  std::vector<std::string> arguments;
  /// Modules to preload though they do not lead the program.
  std::vector<std::string> preload;
  /// For a program that calls a function: its name, and pieces of source that say what it imports.
  std::string function;
  std::vector<std::string> sources;
  OARLOCK_FIELDS(kind, target, arguments, preload, function, sources)
};

/// Whether an argument names one of the command's descriptors, as one from `<(command)` does.
bool names_a_descriptor(const Program& program);

OARLOCK_ENUM(Until, all, lead)

OARLOCK_ENUM(Order, min, max)

struct Best {
  std::string metric;
  Order order = Order::min;
  int count = 1;
  OARLOCK_FIELDS(metric, order, count)
};

/// With neither set, every checkpoint is kept.
struct Retention {
  std::optional<int> last;
  std::optional<Best> best;
  OARLOCK_FIELDS(last, best)
};

/// How reports reach the program that owns the job.
OARLOCK_ENUM(Delivery, none, rounds, each)

/// A program and the policies that it runs under.
struct RunSpec {
  Program program;
  /// From 1 in a job that a Python program owns; the command line's one run is 0.
  int number = 0;
  /// Where its checkpoints go, unless there is a `checkpoint_dir`.
  std::string folder;
  /// For a run that calls a function: where the function lies, and where its results go.
  std::string call_folder;
  Until until = Until::all;
  /// Restarts after any failure.
  std::optional<int> max_restarts;
  /// Restarts after faults alone, unless `retry_exceptions`.
  std::optional<int> max_retries;
  bool retry_exceptions = false;
  bool resume = false;
  std::string from_checkpoint;
  /// Whether `from_checkpoint` may hold pickled objects.
  bool trust = false;
  Retention retention;
  Delivery delivery = Delivery::none;
  bool detailed_metrics = false;
  /// Where committed checkpoints are mirrored.
  std::string checkpoint_url;
  /// An absolute path or a URL.
  std::string checkpoint_dir;
  /// The least time between two checkpoints. Saves in between stay in memory.
  std::optional<Seconds> persist_every;
  /// By name: a URL, or an absolute path or pattern on the controller's machine.
  std::map<std::string, std::string> datasets;
  OARLOCK_FIELDS(program, number, folder, call_folder, until, max_restarts, max_retries,
                 retry_exceptions, resume, from_checkpoint, trust, retention, delivery,
                 detailed_metrics, checkpoint_url, checkpoint_dir, persist_every, datasets)
};

inline bool calls_function(const RunSpec& run) { return !run.call_folder.empty(); }
/// A path on the controller's machine, or a URL.
inline std::string checkpoints_folder(const RunSpec& run) {
  return run.checkpoint_dir.empty() ? run.folder + "/checkpoints" : run.checkpoint_dir;
}
/// Each run of a Python program's job has a folder in the mirror. Empty if there is none.
inline std::string mirror_url(const RunSpec& run) {
  if (run.checkpoint_url.empty() || run.number == 0) return run.checkpoint_url;
  return run.checkpoint_url +
         run.folder.substr(run.folder.rfind('/') + (run.checkpoint_url.ends_with('/') ? 1 : 0));
}

struct TensorBoardSpec {
  bool enabled = false;
  /// Empty for the job's own.
  std::string folder;
  std::string host = "127.0.0.1";
  int port = 0;
  OARLOCK_FIELDS(enabled, folder, host, port)
};

/// `automatic` is `job` until a task turns out to use TensorFlow.
OARLOCK_ENUM(GpuVisibility, automatic, job, task)

/// torchrun's choice of streams: 1 is standard output, 2 is standard error, 3 is both.
struct StreamChoice {
  int everyone = 0;
  std::map<int, int> by_local_rank;
  OARLOCK_FIELDS(everyone, by_local_rank)
};

/// Where output goes besides the job folder, which always gets all of it.
struct OutputSpec {
  std::string log_dir;
  StreamChoice redirects;
  StreamChoice tee;
  /// Empty for all.
  std::vector<int> shown_local_ranks;
  OARLOCK_FIELDS(log_dir, redirects, tee, shown_local_ranks)
};

/// Addresses that the user fixed. Empty and zero leave the choice to Oarlock.
struct Rendezvous {
  std::string master_address;
  int master_port = 0;
  int start_port = 0;
  std::string run_id;
  OARLOCK_FIELDS(master_address, master_port, start_port, run_id)
};

/// One whose variables are set only when asked for. PyTorch's and TensorFlow's always are.
OARLOCK_ENUM(Framework, jax, mxnet)

OARLOCK_ENUM(EngineKind, local, hosts, ray)
OARLOCK_ENUM(Spread, pack, spread)

/// How long hosts that something else starts wait for each other, unless told otherwise.
constexpr Seconds default_host_patience{600};
/// How long a gang that may shrink waits for all of its hosts, unless told otherwise.
constexpr Seconds default_shrink_patience{30};

struct ClusterSpec {
  EngineKind engine = EngineKind::local;
  /// Ray's.
  std::string address;
  Spread placement = Spread::pack;
  int nodes = 1;
  /// The least that the gang may shrink to. With both zero, it may not.
  int min_nodes = 0;
  int min_workers = 0;
  /// Nothing if node 0 is whichever host has the endpoint.
  std::optional<int> node_rank;
  /// Zero if the workers are counted in all.
  int workers_per_node = 0;
  /// Where the controller listens for the other hosts.
  std::string endpoint_host;
  int endpoint_port = 0;
  std::string local_address;
  std::string secret_file;
  OARLOCK_FIELDS(engine, address, placement, nodes, min_nodes, min_workers, node_rank,
                 workers_per_node, endpoint_host, endpoint_port, local_address, secret_file)
};

inline bool may_shrink(const ClusterSpec& cluster) {
  return cluster.min_nodes > 0 || cluster.min_workers > 0;
}

struct CodeSpec {
  /// The user's folder.
  std::string root;
  /// If not, the job runs in place.
  bool copied = false;
  /// The program's file, and folders to import from, relative to the root.
  std::string entry;
  std::vector<std::string> python_path;
  /// Where the copy lies on this host.
  std::string copy;
  OARLOCK_FIELDS(root, copied, entry, python_path, copy)
};

/// What pip installs on each host.
struct PackagesSpec {
  /// Archives, folders and URLs, and requirements files, as the user named them.
  std::vector<std::string> given;
  std::vector<std::string> requirements;
  /// --package-path, and whether the project around it has dependencies to install.
  std::string path;
  bool of_code = false;
  /// Of their contents; empty if there is nothing to install.
  std::string digest;
  /// Where the copies lie on this host.
  std::string folder;
  OARLOCK_FIELDS(given, requirements, path, of_code, digest, folder)
};

struct JobSpec {
  std::string name;
  /// The lead's role, if there is one, comes first.
  std::vector<Role> roles;
  /// torchrun's ROLE_NAME for a job of workers alone. Empty if the job names its roles.
  std::string label;
  std::optional<Framework> framework;
  RunSpec run;
  std::string working_folder;
  /// Empty for the interpreter that Oarlock is installed in.
  std::string python;
  std::map<std::string, std::string> environment;
  /// Variables that are passed on by name, and whose values are never written down.
  std::vector<std::string> secret_variables;
  std::string job_dir;
  Seconds grace{30};
  bool cold_start = false;
  /// How long the warm interpreter stays up after the job.
  std::optional<Seconds> keep_warm;
  GpuVisibility gpu_visibility = GpuVisibility::automatic;
  Rendezvous rendezvous;
  OutputSpec output;
  TensorBoardSpec tensorboard;
  std::optional<Seconds> reserve_timeout;
  /// A Python program starts its runs, and the job ends with that program.
  bool owned = false;
  /// Where an owned job's runs go, if not into its own folder.
  std::string logdir;
  ClusterSpec cluster;
  CodeSpec code;
  PackagesSpec packages;
  std::optional<Seconds> time_limit;
  std::optional<Seconds> hang_timeout;
  std::map<std::string, std::string> labels;
  /// Submitted in ML Engine's form, and the members that this adds to TF_CONFIG.
  bool ml_engine = false;
  std::string tf_config_members;
  OARLOCK_FIELDS(name, roles, label, framework, run, working_folder, python, environment,
                 secret_variables, job_dir, grace, cold_start, keep_warm, gpu_visibility,
                 rendezvous, output, tensorboard, reserve_timeout, owned, logdir, cluster, code,
                 packages, time_limit, hang_timeout, labels, ml_engine, tf_config_members)
};

std::string_view version();

/// As opposed to none, or a URL that only the program understands.
inline bool has_local_job_dir(const JobSpec& spec) {
  return !spec.job_dir.empty() && !is_url(spec.job_dir);
}

bool is_lead_role(std::string_view name);
int task_count(const JobSpec& spec);
int worker_count(const JobSpec& spec);

/// Names become file names, so they hold only letters, digits, '.', '_' and '-'.
bool is_valid_name(std::string_view name);
void check_name(std::string_view name);

/// The command as the user would type it.
std::string display_command(const JobSpec& spec);

}  // namespace oarlock

#pragma once

#include "model/messages.hpp"

// How a host on another machine joins a job, and how files travel.
namespace oarlock::wire {

/// From the process that keeps a host in a job to the agent that it starts.
struct JoinOrder {
  std::string endpoint_host;
  int endpoint_port = 0;
  std::string secret;
  /// Nothing to take any free place.
  std::optional<int> node_rank;
  int nodes = 0;
  std::string run_id;
  /// This host's own --nproc-per-node and --local-addr; zero and empty if it has none.
  int workers = 0;
  std::string local_address;
  /// This host's own command line wins over node 0's in these, as under torchrun.
  std::optional<Program> program;
  std::map<std::string, std::string> environment;
  std::string python;
  /// Whether to join again after the link is lost.
  bool rejoins = false;
  std::string scratch;
  OARLOCK_MESSAGE("join_order", endpoint_host, endpoint_port, secret, node_rank, nodes, run_id,
                  workers, local_address, program, environment, python, rejoins, scratch)
};

using ToJoiningAgent = std::variant<JoinOrder, StopAsked>;

struct Joined {
  std::string job;
  OARLOCK_MESSAGE("joined", job)
};

/// `absent` means that the controller's machine answered, and nothing listens there.
OARLOCK_ENUM(Parting, finished, refused, absent, interrupted)

struct Parted {
  Parting how = Parting::interrupted;
  std::string reason;
  int exit_code = 1;
  OARLOCK_MESSAGE("parted", how, reason, exit_code)
};

using FromJoiningAgent = std::variant<Joined, Parted>;

/// The folders that a host may name. It never sends a path of the controller's.
OARLOCK_ENUM(Area, job, working, job_dir, code, packages, call, checkpoints, given)

/// Gets JobBrief.
struct AskJob {
  OARLOCK_MESSAGE("ask_job")
};

struct JobBrief {
  JobSpec spec;
  /// Differs for each controller, a resumed job's too.
  std::string instance;
  std::string boot_id;
  OARLOCK_MESSAGE("job_brief", spec, instance, boot_id)
};

/// Asks for a Marker, which lasts until the host sends End. If the host can see it, the two
/// machines share the folder.
struct Probe {
  Area area = Area::job;
  OARLOCK_MESSAGE("probe", area)
};

struct Marker {
  /// Empty if the folder cannot be written.
  std::string path;
  OARLOCK_MESSAGE("marker", path)
};

/// Gets files, and then End.
struct Fetch {
  Area area = Area::code;
  std::string folder;
  /// Empty for all.
  std::vector<std::string> names;
  OARLOCK_MESSAGE("fetch", area, folder, names)
};

/// Gets the files of one of the run's datasets, and then End.
struct FetchFilesOf {
  std::string dataset;
  OARLOCK_MESSAGE("fetch_files_of", dataset)
};

/// Each of these three is followed by files and End, and gets End once they are stored.
struct PutPart {
  int attempt = 0;
  /// The save's staging folder.
  std::string folder;
  OARLOCK_MESSAGE("put_part", attempt, folder)
};

struct PutResults {
  int attempt = 0;
  OARLOCK_MESSAGE("put_results", attempt)
};

struct PutOutputs {
  std::string label;
  OARLOCK_MESSAGE("put_outputs", label)
};

/// Chunks follow. A folder's name ends in '/'.
struct FileStart {
  std::string name;
  bool executable = false;
  OARLOCK_MESSAGE("file_start", name, executable)
};

struct Chunk {
  OARLOCK_MESSAGE("chunk")
};

struct End {
  OARLOCK_MESSAGE("end")
};

using FileMessage = std::variant<Dismiss, AskJob, JobBrief, Probe, Marker, Fetch, FetchFilesOf,
                                 PutPart, PutResults, PutOutputs, FileStart, Chunk, End>;

}  // namespace oarlock::wire

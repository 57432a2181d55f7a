#include "engines/gpu_assignment.hpp"
#include "frameworks/environment.hpp"
#include "frameworks/peer_errors.hpp"
#include "support.hpp"

namespace oarlock::test {
namespace {

using frameworks::Variables;

/// What a task is given on a host of eight cores that holds the whole job.
Variables environment_of(const std::vector<Setting>& settings, int task,
                         const Variables& user = {}) {
  const JobSpec spec = spec_of(settings);
  const Host host{.name = "node", .interface = "lo", .cores = 8};
  const Placement placement = place(
      spec,
      {{0, host, engines::assign_idle_gpus(spec, engines::all_slots(spec), {"0", "1"}, "here")}});
  Gang gang{placement.world_size, placement.ranked_hosts, "node", 29500};
  for (const auto& one : placement.tasks) {
    gang.cluster[one.role].push_back(fmt::format("node:{}", one.id));
  }
  const frameworks::HostEnvironment environment(spec, spec.run, host, placement.tasks, gang, user);
  Variables variables = environment.identity(placement.tasks.at(task));
  variables.merge(environment.at_startup(placement.tasks[task]));
  return variables;
}

TEST(Environment, FollowsTheJob) {
  struct Case {
    std::vector<Setting> settings;
    int task;
    const char* name;
    const char* value;
  };
  const std::vector<Setting> roles{{"workers", "2"}, {"ps", "1"}, {"role", "chief=1"}};
  const std::vector<Setting> evaluated{{"workers", "1"}, {"role", "evaluator=1"}};
  const std::vector<Case> cases{
      {roles, 2, "RANK", "2"},
      {roles, 2, "ROLE_RANK", "1"},
      {roles, 2, "WORLD_SIZE", "3"},
      {roles, 2, "LOCAL_WORLD_SIZE", "3"},
      {roles, 3, "RANK", "unset"},
      {evaluated, 0, "TF_CONFIG",
       R"({"cluster":{"worker":["node:0"]},"task":{"type":"worker","index":0}})"},
      {evaluated, 1, "DISTRIBUTED_CONFIG",
       R"({"cluster":{"worker":["node:0"],"evaluator":["node:1"]},)"
       R"("task":{"type":"evaluator","index":0}})"},
      {{}, 0, "ACCELERATE_USE_CPU", "true"},
      {{{"workers", "3"}}, 0, "OMP_NUM_THREADS", "2"},
      {{{"workers", "9"}}, 0, "OMP_NUM_THREADS", "1"},
      {{{"cpus", "2.5"}}, 0, "OMP_NUM_THREADS", "3"},
      {{{"workers", "2"}, {"cpus", "8"}}, 0, "OMP_NUM_THREADS", "4"},
      {{{"gpus", "1"}}, 0, "OMP_NUM_THREADS", "1"},
      {{}, 0, "CUDA_VISIBLE_DEVICES", "unset"},
      {{{"workers", "2"}, {"gpus", "1"}}, 1, "CUDA_VISIBLE_DEVICES", "0,1"},
      {{{"role", "worker=2,gpus=1"}, {"ps", "1"}}, 1, "CUDA_VISIBLE_DEVICES", "1"},
      {{{"role", "worker=2,gpus=1"}, {"ps", "1"}}, 2, "CUDA_VISIBLE_DEVICES", ""}};
  for (const auto& [settings, task, name, value] : cases) {
    EXPECT_EQ(environment_of(settings, task).emplace(name, "unset").first->second, value)
        << name << " of task " << task;
  }
}

TEST(Environment, TheUsersThreadCountWins) {
  Variables variables = environment_of({}, 0, {{"OMP_NUM_THREADS", "3,1"}});
  EXPECT_FALSE(variables.contains("OMP_NUM_THREADS"));
  EXPECT_EQ(variables["TF_NUM_INTRAOP_THREADS"], "3");
}

TEST(LostPeers, AreKnownByTheirTransportsWords) {
  for (const std::string_view text : std::initializer_list<std::string_view>{
           "RuntimeError: [../third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed "
           "by peer [127.0.0.1]:40583",
           "RuntimeError: [../third_party/gloo/gloo/transport/tcp/pair.cc:525] Read error "
           "[10.0.0.2]:2731: Connection reset by peer",
           "RuntimeError: [../third_party/gloo/gloo/transport/tcp/unbound_buffer.cc:81] Timed out "
           "waiting 1800000ms for recv operation to complete",
           "CollectiveError: oarlock collective: lost rank 1, which left the group",
           "CollectiveError: oarlock collective: timed out after 50 ms waiting for rank 1",
           "RuntimeError: Gloo connectFullMesh failed with Connection refused",
           "torch.distributed.DistNetworkError: failed to recv, got 0 bytes",
           "ncclRemoteError: A call failed possibly due to a network error or a remote process "
           "exiting prematurely.",
           "torch.distributed.DistBackendError: NCCL communicator was aborted on rank 1.",
           "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3)",
           "tensorflow.python.framework.errors_impl.UnavailableError: Graph execution error:",
           "UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):",
           "Error reported from /job:worker/task:1: out of range",
           "Terminating process because the JAX distributed service detected fatal errors.",
           R"(:{"grpc_message":"Socket closed","grpc_status":14})",
           "RuntimeError: [gloo/pair.cc:534] Connection closed by peer\n\nThe above exception was "
           "the direct cause of the following exception:\n\nTrainingError: step 3 failed"}) {
    EXPECT_TRUE(frameworks::tells_of_lost_peer(text)) << text;
  }
}

TEST(LostPeers, LookAlikesAreNotMistakenForThem) {
  for (const std::string_view text : std::initializer_list<std::string_view>{
           "", "ConnectionResetError: [Errno 104] Connection reset by peer",
           "urllib.error.URLError: <urlopen error [Errno 111] Connection refused>",
           "CollectiveError: oarlock collective: mismatched calls: rank 0 called barrier",
           "BrokenPipeError: [Errno 32] Broken pipe",
           "RuntimeError: DataLoader timed out after 5 seconds",
           "ncclInvalidUsage: This usually reflects invalid usage of NCCL library.",
           "using the gloo backend\nTimeoutError: the download timed out",
           "    check('gloo', 'connection closed by peer')\nAssertionError",
           "ValueError: bad batch\n\nDuring handling of the above exception, another exception "
           "occurred:\n\nRuntimeError: [gloo/pair.cc:534] Connection closed by peer"}) {
    EXPECT_FALSE(frameworks::tells_of_lost_peer(text)) << text;
  }
}

}  // namespace
}  // namespace oarlock::test

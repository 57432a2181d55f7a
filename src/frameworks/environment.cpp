#include "frameworks/environment.hpp"

#include <algorithm>
#include <cmath>

namespace oarlock::frameworks {

HostEnvironment::HostEnvironment(const JobSpec& spec, const RunSpec& run, const Host& host,
                                 std::span<const Task> tasks, const Gang& gang,
                                 const Variables& user)
    : spec_(spec), run_(run), host_(host), gang_(gang), user_(user), task_count_(tasks.size()) {
  for (const auto& task : tasks) {
    local_world_size_ += task.duty == Duty::ranked ? 1 : 0;
    declared_cpus_ += task.resources.cpus;
    for (const auto& gpu : task.gpus) {
      if (std::ranges::find(job_gpus_, gpu) == job_gpus_.end()) job_gpus_.push_back(gpu);
    }
  }
  std::vector<std::string> members;
  for (const auto& role : spec.roles) {
    job_has_gpus_ |= role.resources.gpus > 0;
    if (role.duty != Duty::evaluator) {
      members.push_back(cluster_member(role.name, gang.cluster.at(role.name)));
    }
  }
  cluster_members_ = join(members, ",");
}

int HostEnvironment::threads(const Task& task) const {
  const double cpus = task.resources.cpus;
  if (cpus == 0) {
    return task.gpus.empty() ? std::max(1, host_.cores / static_cast<int>(task_count_)) : 1;
  }
  if (declared_cpus_ <= host_.cores) return static_cast<int>(std::ceil(cpus));
  return std::max(1, static_cast<int>(cpus * host_.cores / declared_cpus_));
}

Variables HostEnvironment::at_startup(const Task& task) const {
  const auto chosen = user_.find("OMP_NUM_THREADS");
  // OpenMP takes a list, one number for each level of nesting.
  const std::string count = chosen != user_.end()
                                ? chosen->second.substr(0, chosen->second.find(','))
                                : std::to_string(threads(task));
  Variables variables{{"OMP_NUM_THREADS", count},
                      {"TF_NUM_INTRAOP_THREADS", count},
                      {"PYTHONUNBUFFERED", "1"},
                      {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"},
                      // Gloo would resolve the host's name, which may lead nowhere.
                      {"GLOO_SOCKET_IFNAME", host_.interface},
                      // Lets a server bind the port that the agent holds for it.
                      {"TF_GRPC_REUSE_PORT", "true"}};
  // Otherwise Accelerate forms no group, and each process silently trains alone.
  if (!host_.has_accelerator) variables["ACCELERATE_USE_CPU"] = "true";
  std::erase_if(variables, [&](const auto& entry) {
    return user_.contains(entry.first) || entry.second.empty();
  });
  if (job_has_gpus_ && gpu_visibility() != GpuVisibility::task) {
    variables["CUDA_VISIBLE_DEVICES"] = join(job_gpus_, ",");
  }
  return variables;
}

GpuVisibility HostEnvironment::gpu_visibility() const {
  const bool settled_by_framework =
      spec_.gpu_visibility == GpuVisibility::automatic && spec_.framework.has_value();
  return settled_by_framework ? GpuVisibility::task : spec_.gpu_visibility;
}

const std::vector<std::string>& HostEnvironment::visible_gpus(const Task& task) const {
  return gpu_visibility() == GpuVisibility::task ? task.gpus : job_gpus_;
}

void HostEnvironment::add_gpus(const Task& task, Variables& variables) const {
  if (!job_has_gpus_) return;
  variables["CUDA_VISIBLE_DEVICES"] = join(visible_gpus(task), ",");
  // Only the task's own interpreter can tell whether the program uses TensorFlow.
  if (gpu_visibility() == GpuVisibility::automatic) {
    variables["OARLOCK_OWN_GPUS"] = join(task.gpus, ",");
  }
}

Variables HostEnvironment::identity(const Task& task) const {
  Variables variables{{"OARLOCK_JOB", spec_.name},
                      {"OARLOCK_TASK", task.name},
                      {"ROLE_NAME", spec_.label.empty() ? task.role : spec_.label},
                      {"ROLE_INDEX", std::to_string(task.index)}};
  add_gpus(task, variables);
  add_tensorflow(task, variables);
  if (task.duty == Duty::ranked) add_torch(task, variables);
  if (task.duty == Duty::ranked && spec_.framework == Framework::jax) add_jax(task, variables);
  if (spec_.framework == Framework::mxnet) add_mxnet(task, variables);
  return variables;
}

std::span<const std::string> HostEnvironment::identity_names() {
  static const auto names = split(
      "OARLOCK_JOB OARLOCK_TASK OARLOCK_OWN_GPUS ROLE_NAME ROLE_INDEX TF_CONFIG TF_CONFIG_FILE "
      "DISTRIBUTED_CONFIG "
      "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE ROLE_RANK "
      "ROLE_WORLD_SIZE MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID TORCHELASTIC_RESTART_COUNT "
      "TORCHELASTIC_MAX_RESTARTS TORCHELASTIC_USE_AGENT_STORE TORCHELASTIC_ERROR_FILE",
      ' ');
  return names;
}

std::vector<std::string> HostEnvironment::framework_names(std::optional<Framework> framework) {
  if (!framework) return {};
  return split(*framework == Framework::jax
                   ? "JAX_COORDINATOR_ADDRESS JAX_LOCAL_DEVICE_IDS OMPI_MCA_orte_hnp_uri "
                     "OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_LOCAL_RANK"
                   : "DMLC_ROLE DMLC_PS_ROOT_URI DMLC_PS_ROOT_PORT DMLC_NUM_SERVER "
                     "DMLC_NUM_WORKER DMLC_NODE_HOST",
               ' ');
}

}  // namespace oarlock::frameworks

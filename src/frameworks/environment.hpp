#pragma once

#include "model/placement.hpp"

namespace oarlock::frameworks {

using Variables = std::map<std::string, std::string>;

/// Everything that the tasks of one host have in common during an attempt.
class HostEnvironment {
 public:
  /// `user` is what the tasks inherit, with the job's own variables applied.
  HostEnvironment(const JobSpec& spec, const RunSpec& run, const Host& host,
                  std::span<const Task> tasks, const Gang& gang, const Variables& user);

  /// The variables that libraries read as they load. Tasks that agree on these can share a warm
  /// interpreter. The user's own values win, and are left out, except for the job's GPUs.
  Variables at_startup(const Task& task) const;

  /// The variables that say which task this is. They replace inherited ones.
  Variables identity(const Task& task) const;

  /// The names that must not be inherited from an enclosing job. Those of `--framework` are not
  /// among them: without it they are the user's to set.
  static std::span<const std::string> identity_names();
  /// Those of `--framework`.
  static std::vector<std::string> framework_names(std::optional<Framework> framework);

 private:
  int threads(const Task& task) const;
  GpuVisibility gpu_visibility() const;
  const std::vector<std::string>& visible_gpus(const Task& task) const;
  void add_gpus(const Task& task, Variables& variables) const;
  void add_torch(const Task& task, Variables& variables) const;
  void add_tensorflow(const Task& task, Variables& variables) const;
  void add_jax(const Task& task, Variables& variables) const;
  void add_mxnet(const Task& task, Variables& variables) const;

  const JobSpec& spec_;
  const RunSpec& run_;
  const Host& host_;
  const Gang& gang_;
  const Variables& user_;
  size_t task_count_;
  int local_world_size_ = 0;
  double declared_cpus_ = 0;
  std::vector<std::string> job_gpus_;
  bool job_has_gpus_ = false;
  /// The members of TF_CONFIG's "cluster", without the evaluator.
  std::string cluster_members_;
};

std::string cluster_member(const std::string& role, std::span<const std::string> addresses);

}  // namespace oarlock::frameworks

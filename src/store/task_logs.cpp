#include "store/task_logs.hpp"

#include <algorithm>

namespace oarlock::store {
namespace {

bool chosen(const StreamChoice& choice, const Task& task, Stream stream) {
  const auto own = choice.by_local_rank.find(task.local_rank);
  const int streams = own != choice.by_local_rank.end() ? own->second : choice.everyone;
  return (streams & (stream == Stream::out ? 1 : 2)) != 0;
}

}  // namespace

TaskLogs::TaskLogs(JobFolder folder, const JobSpec& spec)
    : folder_(std::move(folder)), choices_(spec.output) {
  if (choices_.log_dir.empty() || choices_.log_dir == "/dev/null") return;
  const std::string& run_id =
      is_valid_name(spec.rendezvous.run_id) ? spec.rendezvous.run_id : spec.name;
  torchrun_folder_ =
      fs::path(spec.working_folder) / choices_.log_dir / (run_id + "_" + os::random_hex(8));
}

void TaskLogs::append(const Task& task, const Output& output, std::string_view bytes) {
  if (std::exchange(attempt_, output.attempt) != output.attempt) {
    logs_.clear();
    torchrun_logs_.clear();
  }
  os::Fd& log = logs_[task.id];
  if (!log) log = os::open_log(folder_.log(attempt_, task.name));
  os::write_all(log.get(), bytes);

  if (torchrun_folder_.empty()) return;
  if (!chosen(choices_.redirects, task, output.stream) &&
      !chosen(choices_.tee, task, output.stream)) {
    return;
  }
  os::Fd& copy = torchrun_logs_[{task.id, output.stream}];
  if (!copy) {
    copy = os::open_log(torchrun_folder_ / fmt::format("attempt_{}", attempt_) /
                        (task.local_rank >= 0 ? std::to_string(task.local_rank) : task.name) /
                        fmt::format("std{}.log", name_of(output.stream)));
  }
  os::write_all(copy.get(), bytes);
}

bool TaskLogs::is_shown(const Task& task, Stream stream) const {
  const auto& ranks = choices_.shown_local_ranks;
  if (!ranks.empty() && std::ranges::find(ranks, task.local_rank) == ranks.end()) return false;
  return chosen(choices_.tee, task, stream) || !chosen(choices_.redirects, task, stream);
}

}  // namespace oarlock::store

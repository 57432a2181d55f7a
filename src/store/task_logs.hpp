#pragma once

#include "model/messages.hpp"
#include "store/job_folder.hpp"

namespace oarlock::store {

/// Writes the tasks' output to the job folder, and to the files that torchrun's flags ask for.
class TaskLogs {
 public:
  TaskLogs(JobFolder folder, const JobSpec& spec);

  void append(const Task& task, const Output& output, std::string_view bytes);
  /// Whether the flags leave this stream on the terminal.
  bool is_shown(const Task& task, Stream stream) const;

 private:
  JobFolder folder_;
  OutputSpec choices_;
  fs::path torchrun_folder_;
  int attempt_ = -1;
  std::map<int, os::Fd> logs_;
  std::map<std::pair<int, Stream>, os::Fd> torchrun_logs_;
};

}  // namespace oarlock::store

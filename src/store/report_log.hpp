#pragma once

#include "store/job_folder.hpp"
#include "store/tensorboard_events.hpp"

namespace oarlock::store {

/// Numbers and keeps the reports of one attempt.
class ReportLog {
 public:
  ReportLog(JobFolder folder, const AttemptRecord& attempt, fs::path tensorboard_folder);

  /// The ranks have loaded a checkpoint, and their counts go on from its step.
  void resume_at(int64_t step);
  /// Takes a batch as the task encoded it. What is returned is not yet written.
  std::vector<Report> add(const Task& task, std::string_view batch);
  void write(const Task& task, std::span<const Report> reports);

  int64_t count(const Task& task) { return entry(task).count; }
  /// The numbers that the task has reported since the last call.
  Scores take_scores(const Task& task) { return std::exchange(entry(task).scores, {}); }

 private:
  struct Entry {
    bool ranked = false;
    int64_t count = 0;
    Scores scores;
    os::Fd file;
    std::optional<EventFile> events;
    bool supersedes = false;
  };

  Entry& entry(const Task& task);

  JobFolder folder_;
  int attempt_;
  bool has_checkpoint_;
  fs::path tensorboard_folder_;
  std::optional<int64_t> resumed_at_;
  std::map<int, Entry> tasks_;
};

struct StoredReport {
  const AttemptRecord& attempt;
  const TaskRecord& task;
  Report report;
  /// A later attempt went over this ground again.
  bool superseded = false;
};

/// One task's reports over the given attempts of one run, oldest first.
void read_reports(const JobFolder& folder, std::span<const AttemptRecord> attempts,
                  const std::string& task, const std::function<void(const StoredReport&)>& visit);

}  // namespace oarlock::store

#include "store/report_log.hpp"

#include <fcntl.h>

#include <algorithm>

#include "os/memory.hpp"
#include "wire/reports.hpp"

namespace oarlock::store {

ReportLog::ReportLog(JobFolder folder, const AttemptRecord& attempt, fs::path tensorboard_folder)
    : folder_(std::move(folder)),
      attempt_(attempt.number),
      has_checkpoint_(!attempt.checkpoint.empty()),
      tensorboard_folder_(std::move(tensorboard_folder)) {}

ReportLog::Entry& ReportLog::entry(const Task& task) {
  const auto [found, added] = tasks_.try_emplace(task.id);
  Entry& entry = found->second;
  if (added && task.duty == Duty::ranked) {
    entry.ranked = true;
    entry.count = resumed_at_.value_or(0);
    entry.supersedes = resumed_at_ || !has_checkpoint_;
  }
  return entry;
}

void ReportLog::resume_at(int64_t step) {
  resumed_at_ = step;
  for (auto& [id, entry] : tasks_) {
    if (!entry.ranked) continue;
    entry.count = std::max(entry.count, step);
    entry.supersedes = true;
  }
}

std::vector<Report> ReportLog::add(const Task& task, std::string_view batch) {
  Entry& kept = entry(task);
  std::vector<Report> reports;
  wire::for_each_report(batch, [&](Report report) {
    report.index = ++kept.count;
    update_scores(kept.scores, report.values);
    reports.push_back(std::move(report));
  });
  return reports;
}

void ReportLog::write(const Task& task, std::span<const Report> reports) {
  if (reports.empty()) return;
  Entry& kept = entry(task);
  if (!kept.file) kept.file = os::open_log(folder_.reports(attempt_, task.name));
  std::string batch;
  for (const auto& report : reports) {
    wire::append_report(batch, report.time, report.values, report.index);
  }
  const uint64_t whole = os::file_size(kept.file.get());
  try {
    os::write_all(kept.file.get(), batch);
  } catch (const std::system_error&) {
    // Half a record would hide all that follow once the disk has room again.
    os::resize_file(kept.file.get(), whole);
    throw;
  }

  if (!kept.events) kept.events.emplace(tensorboard_folder_ / task.name, reports[0].time, attempt_);
  if (std::exchange(kept.supersedes, false)) {
    kept.events->restart_at(reports[0].time, step_of(reports[0]));
  }
  for (const auto& report : reports) kept.events->add(report.time, step_of(report), report.values);
  kept.events->flush();
}

void read_reports(const JobFolder& folder, std::span<const AttemptRecord> attempts,
                  const std::string& task, const std::function<void(const StoredReport&)>& visit) {
  // An attempt's reports stand up to the earliest point that a later attempt began again from.
  std::vector<int64_t> stands_until(attempts.size(), INT64_MAX);
  for (size_t later = attempts.size(); later-- > 1;) {
    const bool reported = fs::exists(folder.reports(attempts[later].number, task));
    stands_until[later - 1] = std::min(
        stands_until[later], reported ? attempts[later].resumed_at.value_or(0) : INT64_MAX);
  }
  bool any_earlier = false;
  for (size_t index = 0; index < attempts.size(); ++index) {
    const AttemptRecord& attempt = attempts[index];
    const auto record = std::ranges::find(attempt.tasks, task, &TaskRecord::name);
    const fs::path path = folder.reports(attempt.number, task);
    if (record == attempt.tasks.end() || !fs::exists(path)) continue;
    const os::Fd file = os::open_file(path, O_RDONLY);
    const auto contents = os::Mapping::read_only(file.get(), os::file_size(file.get()));
    wire::for_each_report(contents.text(), [&](Report report) {
      // What a program reports before it loads its checkpoint, it has reported before.
      const bool repeats = any_earlier && report.index <= attempt.resumed_at.value_or(0);
      const bool superseded = record->rank && (repeats || report.index > stands_until[index]);
      visit({attempt, *record, std::move(report), superseded});
    });
    any_earlier = true;
  }
}

}  // namespace oarlock::store

#pragma once

#include <functional>

#include "model/record.hpp"
#include "os/files.hpp"

namespace oarlock::store {

/// The version of the job folder's layout and of every file in it; see docs/formats.md.
constexpr int job_format = 1;

/// $OARLOCK_HOME, or its default.
fs::path home();

/// Makes a folder under the home, if need be, that only its owner can enter. Refuses a home that
/// cannot be written.
fs::path make_private_folder(const fs::path& folder);

struct HeldJob;

/// One job's files. Only the holder of the lock writes them; anyone may read.
class JobFolder {
 public:
  /// The folder appears whole or not at all. An empty name in the record is replaced by a made-up
  /// one.
  /// `furnish` adds to it before it appears.
  static HeldJob create(JobRecord& record, const std::function<void(const JobFolder&)>& furnish);
  /// Refuses a name that is taken, unless the spec resumes that job and may.
  static void check_available(const JobSpec& spec);
  /// Refuses, with this advice, a job that is running.
  HeldJob hold(std::string_view advice) const;
  /// Takes over a job that is not running, under a new record.
  HeldJob resume(JobRecord& record, const std::function<void(const JobFolder&)>& furnish) const;
  static JobFolder at(fs::path path) { return JobFolder(std::move(path)); }
  static std::optional<JobFolder> find(const std::string& name);
  /// Refuses an unknown name, and suggests the nearest.
  static JobFolder open(const std::string& name);
  static std::vector<JobFolder> all();

  const fs::path& path() const { return path_; }
  std::string name() const { return path_.filename(); }
  fs::path log(int attempt, const std::string& task) const;

  fs::path reports(int attempt, const std::string& task) const;
  /// The folder, or a link to the user's, that holds the runs of a job that a Python program owns.
  fs::path logdir_link() const { return path_ / "logdir"; }
  fs::path run_folder(int run) const;
  /// The folder or URL that holds a run's checkpoints.
  std::string checkpoints(int run) const;
  /// Functions and their results, while they are on their way.
  fs::path calls() const { return path_ / "calls"; }
  fs::path code() const { return path_ / "code"; }
  fs::path packages() const { return path_ / "packages"; }
  /// A checkpoint to start from, if that was downloaded.
  fs::path given() const { return path_ / "given"; }
  /// Files from other hosts that could not go where they belong.
  fs::path outputs() const { return path_ / "outputs"; }
  int next_attempt() const;

  /// A job with no end and no controller is read as lost.
  JobRecord read_record() const;
  std::vector<AttemptRecord> read_attempts() const;

  std::vector<JobEvent> read_events() const;
  bool is_running() const { return os::is_locked(path_ / "lock"); }
  void wait_until_ended() const { os::wait_until_unlocked(path_ / "lock"); }

  /// Follows no link, and is gone from every list at once.
  void remove() const;
  void write_record(const JobRecord& record) const;
  void write_attempt(const AttemptRecord& attempt) const;
  void append_event(const JobEvent& event) const;

 private:
  explicit JobFolder(fs::path path) : path_(std::move(path)) {}

  fs::path path_;
};

struct HeldJob {
  JobFolder folder;
  os::Fd lock;
  /// These keep the checkpoint that the job was given from being pruned, and other jobs out of its
  /// --checkpoint-dir.
  os::Fd given_pin;
  os::Fd checkpoint_dir_lock;
};

}  // namespace oarlock::store

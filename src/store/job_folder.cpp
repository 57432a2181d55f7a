#include "store/job_folder.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>

#include "os/environment.hpp"
#include "wire/json.hpp"

namespace oarlock::store {
namespace {

fs::path jobs_folder() { return home() / "jobs"; }

std::string make_up_name(const Program& program) {
  std::string stem = program.kind == ProgramKind::module ? program.target
                                                         : fs::path(program.target).stem().string();
  stem = lower_case(stem.substr(0, std::min<size_t>(stem.find(' '), 40)));
  return fmt::format("{}-{}", is_valid_name(stem) ? stem : "job", os::random_hex(6));
}

[[noreturn]] void refuse_home(const std::system_error& error) {
  refuse("cannot keep jobs in {}: {}; set OARLOCK_HOME to a folder that you can write to",
         home().string(), error.code().message());
}

[[noreturn]] void refuse_taken(const JobSpec& spec) {
  refuse("a job named {} exists already; choose another name{}", spec.name,
         spec.owned ? "" : ", or add --resume to go on with it");
}

template <class Record>
Record read_json(const fs::path& path) {
  constexpr size_t largest_record = size_t{256} << 20;
  const std::string text = os::read_file(path, largest_record);
  try {
    const Json json = parse_json(text);
    if (const int format = json.value("format", job_format); format > job_format) {
      throw std::runtime_error(
          fmt::format("{} has format {}, and this Oarlock reads up to {}; upgrade Oarlock",
                      path.string(), format, job_format));
    }
    return json.get<Record>();
  } catch (const Json::exception& error) {
    throw std::runtime_error(fmt::format("{} is damaged: {}", path.string(), error.what()));
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(fmt::format("{} is damaged: {}", path.string(), error.what()));
  }
}

template <class Record>
std::string versioned(const Record& record) {
  Json json{{"format", job_format}};
  json.update(Json(record));
  return to_text(json, 1) + "\n";
}

}  // namespace

fs::path home() {
  if (const auto chosen = os::variable("OARLOCK_HOME"); chosen && !chosen->empty()) {
    return fs::absolute(*chosen);
  }
  const auto user = os::variable("HOME");
  if (!user || user->empty()) {
    refuse("neither OARLOCK_HOME nor HOME is set; set OARLOCK_HOME to a folder for jobs");
  }
  return fs::path(*user) / ".local/share/oarlock";
}

fs::path make_private_folder(const fs::path& folder) {
  try {
    fs::create_directories(folder.parent_path());
    if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) os::throw_errno("mkdir");
  } catch (const std::system_error& error) {
    refuse_home(error);
  }
  return folder;
}

void JobFolder::check_available(const JobSpec& spec) {
  const auto earlier = find(spec.name);
  if (!earlier) return;
  if (!spec.run.resume) refuse_taken(spec);
  if (earlier->is_running()) refuse("job {} is still running", spec.name);
  if (earlier->read_record().spec.owned) {
    refuse("job {0} was run from Python; use --from-checkpoint {0} in a new job", spec.name);
  }
}

HeldJob JobFolder::hold(std::string_view advice) const {
  auto lock = os::try_lock(path_ / "lock");
  if (!lock) refuse("job {} is still running{}", name(), advice);
  return {*this, std::move(*lock)};
}

void JobFolder::remove() const {
  const fs::path doomed = jobs_folder() / (".deleted-" + os::random_hex(12));
  fs::rename(path_, doomed);
  fs::remove_all(doomed);
}

HeldJob JobFolder::create(JobRecord& record, const std::function<void(const JobFolder&)>& furnish) {
  const bool named = !record.spec.name.empty();
  const JobFolder draft(jobs_folder() / (".new-" + os::random_hex(12)));
  const auto discard = [&] {
    std::error_code ignored;
    fs::remove_all(draft.path_, ignored);
  };
  try {
    make_private_folder(draft.path_);
    auto lock = os::try_lock(draft.path_ / "lock");
    fs::create_directory(draft.path_ / "attempts");
    furnish(draft);
    while (lock) {
      if (!named) record.spec.name = make_up_name(record.spec.run.program);
      draft.write_record(record);
      // A rename never replaces a folder that holds files, so of two takers of a name one wins.
      const fs::path path = jobs_folder() / record.spec.name;
      if (std::rename(draft.path_.c_str(), path.c_str()) == 0) {
        return {JobFolder(path), std::move(*lock)};
      }
      if (errno != ENOTEMPTY && errno != EEXIST) os::throw_errno("rename");
      if (named) break;
    }
  } catch (const std::system_error& error) {
    discard();
    refuse_home(error);
  } catch (...) {
    discard();
    throw;
  }
  discard();
  refuse_taken(record.spec);
}

HeldJob JobFolder::resume(JobRecord& record,
                          const std::function<void(const JobFolder&)>& furnish) const {
  HeldJob held = hold("");
  const JobRecord earlier = read_record();
  record.created = earlier.created;
  if (RunSpec& run = record.spec.run; run.from_checkpoint.empty()) {
    run.from_checkpoint = earlier.spec.run.from_checkpoint;
    run.trust |= earlier.spec.run.trust;
  }
  furnish(*this);
  write_record(record);
  return held;
}

std::string JobFolder::checkpoints(int run) const {
  // A folder elsewhere has a link here, and a URL has a file that names it.
  const fs::path usual = run_folder(run) / "checkpoints";
  return fs::is_regular_file(usual) ? os::read_file(usual) : usual.string();
}

std::optional<JobFolder> JobFolder::find(const std::string& name) {
  if (!is_valid_name(name) || !fs::is_directory(jobs_folder() / name)) return std::nullopt;
  return JobFolder(jobs_folder() / name);
}

JobFolder JobFolder::open(const std::string& name) {
  if (auto found = find(name)) return std::move(*found);
  std::vector<std::string> names;
  for (const auto& job : all()) names.push_back(job.name());
  refuse("there is no job named {}{}; `oarlock jobs list` shows them all", name,
         suggestion(name, names));
}

std::vector<JobFolder> JobFolder::all() {
  std::vector<JobFolder> jobs;
  if (!fs::exists(jobs_folder())) return jobs;
  for (const auto& entry : fs::directory_iterator(jobs_folder())) {
    if (entry.is_directory() && is_valid_name(entry.path().filename().string())) {
      jobs.push_back(JobFolder(entry.path()));
    }
  }
  return jobs;
}

fs::path JobFolder::log(int attempt, const std::string& task) const {
  return path_ / "logs" / fmt::format("attempt-{}", attempt) / (task + ".log");
}

fs::path JobFolder::reports(int attempt, const std::string& task) const {
  return path_ / "reports" / fmt::format("attempt-{}", attempt) / (task + ".pb");
}

fs::path JobFolder::run_folder(int run) const {
  return run == 0 ? path_ : logdir_link() / fmt::format("run_{:03}", run);
}

int JobFolder::next_attempt() const {
  int next = 0;
  for (const auto& entry : fs::directory_iterator(path_ / "attempts")) {
    int number = -1;
    const std::string name = entry.path().filename();
    std::from_chars(name.data(), name.data() + name.size(), number);
    next = std::max(next, number + 1);
  }
  return next;
}

JobRecord JobFolder::read_record() const {
  auto record = read_json<JobRecord>(path_ / "job.json");
  if (record.ended || is_running()) return record;
  // It may have ended between the two looks.
  record = read_json<JobRecord>(path_ / "job.json");
  if (!record.ended) record.state = JobState::lost;
  return record;
}

std::vector<AttemptRecord> JobFolder::read_attempts() const {
  std::vector<AttemptRecord> attempts;
  for (const auto& entry : fs::directory_iterator(path_ / "attempts")) {
    // These are written without a flush, so a power cut can leave one empty.
    if (entry.path().extension() != ".json" || entry.file_size() == 0) continue;
    attempts.push_back(read_json<AttemptRecord>(entry.path()));
  }
  std::ranges::sort(attempts, {}, &AttemptRecord::number);
  return attempts;
}

std::vector<JobEvent> JobFolder::read_events() const {
  std::vector<JobEvent> events;
  for (const auto& line : split(os::try_read_file(path_ / "events.jsonl").value_or(""), '\n')) {
    // A crash, or a full disk, can cut a line short.
    if (Json::accept(line)) events.push_back(parse_json(line).get<JobEvent>());
  }
  return events;
}

void JobFolder::write_record(const JobRecord& record) const {
  os::replace_file(path_ / "job.json", versioned(record), os::Durability::synced);
}

void JobFolder::write_attempt(const AttemptRecord& attempt) const {
  os::replace_file(path_ / "attempts" / fmt::format("{}.json", attempt.number), versioned(attempt),
                   os::Durability::cached);
}

void JobFolder::append_event(const JobEvent& event) const {
  os::write_all(os::open_log(path_ / "events.jsonl").get(), to_text(event) + "\n");
}

}  // namespace oarlock::store

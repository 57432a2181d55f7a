#include "package/storage.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "checkpoint/catalog.hpp"
#include "os/installation.hpp"
#include "os/process.hpp"
#include "store/job_folder.hpp"
#include "wire/json.hpp"

namespace oarlock::package {
namespace {

std::string under(std::string url, std::string_view name) {
  if (!url.ends_with('/')) url += '/';
  return url.append(name);
}

bool are_same(const checkpoint::Manifest& one, const checkpoint::Manifest& other) {
  return checkpoint::format_manifest(one) == checkpoint::format_manifest(other);
}

}  // namespace

Storage::Storage() {
  auto [ours, theirs] = os::make_socket_pair();
  pid_ = os::spawn({.arguments = {os::installation().python, "-P", "-m", "oarlock._storage",
                                  std::to_string(theirs.get())},
                    .environment = os::assignments(os::current_environment()),
                    .passed = theirs.get(),
                    .own_session = false});
  connection_.emplace(std::move(ours));
}

Storage::~Storage() {
  interrupt();
  os::wait_for(pid_);
}

void Storage::interrupt() const { kill(pid_, SIGKILL); }

std::vector<std::string> Storage::call(const std::vector<std::string>& words) {
  const auto frame = connection_->send(to_text(words), {}) ? connection_->receive() : std::nullopt;
  if (!frame) throw std::runtime_error("the process that reaches remote storage has ended");
  const Json answer = parse_json(frame->header);
  if (answer.is_string()) throw std::runtime_error(answer.get<std::string>());
  return answer.get<std::vector<std::string>>();
}

void Storage::download(const std::string& url, const fs::path& destination) {
  call({"download", url, destination});
}

std::vector<std::string> Storage::checkpoint_folders(const std::string& url, int64_t newer_than) {
  std::map<int64_t, std::string, std::greater<>> by_number;
  for (const auto& name : call({"folders_in", url})) {
    const auto number = checkpoint::checkpoint_number(name);
    if (number > newer_than) by_number[*number] = under(url, name);
  }
  std::vector<std::string> urls;
  urls.reserve(by_number.size());
  for (auto& [number, folder] : by_number) urls.push_back(std::move(folder));
  return urls;
}

bool Storage::is_finished(const std::string& checkpoint) {
  return !call({"existing", under(checkpoint, checkpoint::manifest_name)}).empty();
}

std::optional<checkpoint::Manifest> Storage::manifest_at(const std::string& checkpoint) {
  const auto text = call({"read", under(checkpoint, checkpoint::manifest_name)});
  try {
    return text.empty() ? std::nullopt : std::optional(checkpoint::parse_manifest(text[0]));
  } catch (const CheckpointError&) {
    return std::nullopt;
  }
}

bool Storage::holds_checkpoints(const std::string& url) {
  return std::ranges::any_of(checkpoint_folders(url),
                             [&](const auto& folder) { return is_finished(folder); }) ||
         std::ranges::any_of(call({"folders_in", url}), [&](const auto& name) {
           return name.starts_with("run_") && holds_checkpoints(under(url, name));
         });
}

std::optional<fs::path> Storage::fetch_whole(const std::string& source, const fs::path& folder) {
  const fs::path draft = folder / "download";
  fs::remove_all(draft);
  fs::create_directories(draft);
  download(under(source, checkpoint::manifest_name), draft / checkpoint::manifest_name);
  try {
    // Only what the manifest lists, since it has been checked that those names stay inside.
    for (const auto& file : checkpoint::read_manifest(draft).files) {
      fs::create_directories((draft / file.name).parent_path());
      if (!file.name.ends_with('/')) {
        call({"download_if_there", under(source, file.name), draft / file.name});
      }
    }
    fs::path whole =
        folder / checkpoint::checkpoint_name(checkpoint::verify(draft, true).checkpoint.number);
    os::replace_file(draft / checkpoint::downloaded_marker, "", os::Durability::synced);
    fs::rename(draft, whole);
    return whole;
  } catch (const checkpoint::NewerFormat&) {
    throw;
  } catch (const CheckpointError& error) {
    fmt::print(stderr, "oarlock: skipping {}: {}\n", source, error.what());
    return std::nullopt;
  }
}

std::optional<fs::path> Storage::fetch_checkpoint(const std::string& url, const fs::path& folder,
                                                  int64_t newer_than) {
  auto sources = checkpoint_folders(url, newer_than);
  if (sources.empty()) sources.push_back(url);
  bool any_damaged = false;
  for (const auto& source : sources) {
    if (!is_finished(source)) continue;
    if (auto whole = fetch_whole(source, folder)) return whole;
    any_damaged = true;
  }
  // With a checkpoint of its own to fall back on, the job does not start afresh.
  if (any_damaged && newer_than == 0) {
    throw CheckpointError(fmt::format("every checkpoint at {} is damaged", url));
  }
  return std::nullopt;
}

void Storage::fetch_retained(const std::string& url, const fs::path& newest,
                             const Retention& retention, int64_t newer_than) {
  if (retention.last.value_or(retention.best ? 1 : INT32_MAX) == INT32_MAX) return;
  std::vector<CheckpointRef> listed{{newest, checkpoint::read_manifest(newest).checkpoint}};
  for (const auto& source : checkpoint_folders(url, newer_than)) {
    const auto manifest = manifest_at(source);
    if (manifest && manifest->checkpoint.number < listed.back().info.number) {
      listed.push_back({source, manifest->checkpoint});
    }
  }
  std::ranges::reverse(listed);
  const auto kept = retained(listed, retention);
  listed.pop_back();
  for (const auto& older : listed) {
    if (kept.contains(older.info.number)) fetch_whole(older.path, newest.parent_path());
  }
}

// Each job numbers its own checkpoints, so two would write over each other's, and prune them.
void Storage::look_for_rival(const std::optional<checkpoint::Manifest>& found, const fs::path& path,
                             const CheckpointInfo& ours, Time running_since) {
  if (!found) return;
  const CheckpointInfo& theirs = found->checkpoint;
  if (theirs.job == ours.job) {
    const fs::path own = path.parent_path() / checkpoint::checkpoint_name(theirs.number);
    if (theirs.number >= ours.number && theirs.time > running_since &&
        !(fs::exists(own) && are_same(checkpoint::read_manifest(own), *found))) {
      rival_ = theirs.job + ", running on another machine,";
    }
    return;
  }
  // One from before this job was submitted is one that it goes on from.
  const auto folder = store::JobFolder::find(ours.job);
  if (folder && theirs.time > folder->read_record().created) rival_ = theirs.job;
}

void Storage::upload_checkpoint(const fs::path& checkpoint, const std::string& url,
                                Time running_since) {
  const auto ours = checkpoint::read_manifest(checkpoint);
  const std::string target = under(url, checkpoint.filename().string());
  const auto theirs = manifest_at(target);
  if (theirs && are_same(*theirs, ours)) return;
  look_for_rival(theirs, checkpoint, ours.checkpoint, running_since);
  if (!has_uploaded_) {
    // The newest may be unfinished.
    const auto others = checkpoint_folders(url);
    for (const auto& other : std::span(others).first(std::min<size_t>(2, others.size()))) {
      look_for_rival(manifest_at(other), checkpoint, ours.checkpoint, running_since);
    }
  }
  if (rival_) {
    throw std::runtime_error(
        fmt::format("job {} writes there too; give each job a URL of its own", *rival_));
  }
  std::vector<std::string> words{"upload", checkpoint, target};
  for (const auto& file : ours.files) {
    if (!file.name.ends_with('/')) words.push_back(file.name);
  }
  words.emplace_back(checkpoint::manifest_name);
  if (theirs) call({"remove", under(target, checkpoint::manifest_name)});
  call(words);
  has_uploaded_ = true;
}

void Storage::remove_checkpoint(const std::string& url, int64_t number) {
  if (rival_) return;
  const std::string target = under(url, checkpoint::checkpoint_name(number));
  call({"remove", under(target, checkpoint::manifest_name)});
  call({"remove", target});
}

}  // namespace oarlock::package

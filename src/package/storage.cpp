#include "package/storage.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ranges>

#include "checkpoint/catalog.hpp"
#include "os/installation.hpp"
#include "os/process.hpp"
#include "wire/json.hpp"

namespace oarlock::package {
namespace {

std::string under(std::string url, std::string_view name) {
  if (!url.ends_with('/')) url += '/';
  return url.append(name);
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

std::vector<int64_t> Storage::checkpoints(const std::string& url) {
  std::vector<int64_t> numbers;
  for (const auto& name : call({"folders_with", url, checkpoint::manifest_name})) {
    if (const auto number = checkpoint::checkpoint_number(name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::optional<fs::path> Storage::fetch_checkpoint(const std::string& url, const fs::path& folder,
                                                  int64_t newer_than) {
  std::vector<std::string> sources;
  for (const int64_t number : checkpoints(url)) {
    if (number > newer_than) sources.push_back(under(url, checkpoint::checkpoint_name(number)));
  }
  if (sources.empty() && !call({"existing", under(url, checkpoint::manifest_name)}).empty()) {
    sources.push_back(url);
  }
  for (const auto& source : std::views::reverse(sources)) {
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
    }
  }
  // With a checkpoint of its own to fall back on, the job does not start afresh.
  if (!sources.empty() && newer_than == 0) {
    throw CheckpointError(fmt::format("every checkpoint at {} is damaged", url));
  }
  return std::nullopt;
}

void Storage::upload_checkpoint(const fs::path& checkpoint, const std::string& url) {
  std::vector<std::string> words{"upload", checkpoint, under(url, checkpoint.filename().string())};
  for (const auto& file : checkpoint::read_manifest(checkpoint).files) {
    if (!file.name.ends_with('/')) words.push_back(file.name);
  }
  words.emplace_back(checkpoint::manifest_name);
  call(words);
}

void Storage::remove_checkpoint(const std::string& url, int64_t number) {
  call({"remove", under(url, checkpoint::checkpoint_name(number)), checkpoint::manifest_name});
}

}  // namespace oarlock::package

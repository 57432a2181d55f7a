#include "checkpoint/url_store.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <mutex>

#include "checkpoint/folder_store.hpp"
#include "os/installation.hpp"
#include "os/process.hpp"
#include "wire/json.hpp"

namespace oarlock::checkpoint {
namespace {

struct Helpers {
  std::mutex mutex;
  std::set<pid_t> pids;
};

Helpers& helpers() {
  static Helpers all;
  return all;
}

}  // namespace

std::set<pid_t> UrlStore::helper_pids() {
  const std::scoped_lock lock(helpers().mutex);
  return helpers().pids;
}

void UrlStore::start_helper() {
  const std::string python = os::installation().python;
  auto [ours, theirs] = os::make_socket_pair();
  const std::scoped_lock lock(helpers().mutex);
  // It ends when its socket closes, whatever it is waiting for.
  pid_ = os::spawn(
      {.arguments = {python, "-P", "-m", "oarlock._storage", std::to_string(theirs.get())},
       .environment = os::assignments(os::current_environment()),
       .passed = theirs.get(),
       .dies_with_parent = false,
       .own_session = false});
  helpers().pids.insert(pid_);
  socket_ = os::Fd::duplicate(ours.get());
  connection_.emplace(std::move(ours));
}

void UrlStore::end_helper() {
  if (!connection_) return;
  shutdown(socket_.get(), SHUT_RDWR);
  connection_.reset();
  // This fails, harmlessly, in a process that reaps all of its children itself.
  os::retry([&] { return waitpid(pid_, nullptr, 0); });
  const std::scoped_lock lock(helpers().mutex);
  helpers().pids.erase(pid_);
}

std::vector<std::string> UrlStore::call(const std::vector<std::string>& words,
                                        std::string_view payload) {
  std::optional<wire::Frame> frame;
  if (!stop_.stop_requested()) {
    if (!connection_) start_helper();
    const std::stop_callback interrupt(stop_, [this] { shutdown(socket_.get(), SHUT_RDWR); });
    if (connection_->send(to_text(words), payload)) frame = connection_->receive();
  }
  if (!frame) {
    end_helper();
    throw std::runtime_error(stop_.stop_requested()
                                 ? "the transfer was given up"
                                 : "the process that reaches remote storage has ended");
  }
  const Json answer = parse_json(frame->header);
  if (answer.is_string()) throw std::runtime_error(answer.get<std::string>());
  return answer.get<std::vector<std::string>>();
}

std::string UrlStore::locate(const std::string& name) const {
  return name.empty() || url_.ends_with('/') ? url_ + name : url_ + "/" + name;
}

void UrlStore::write(const std::string& name, const Source& source) {
  constexpr size_t longest_run = size_t{4} << 20;
  call({"begin", locate(name)});
  try {
    source([&](std::string_view bytes) {
      for (size_t start = 0; start < bytes.size(); start += longest_run) {
        const auto run = bytes.substr(start, longest_run);
        call({"append", std::to_string(run.size())}, run);
      }
    });
  } catch (...) {
    // A file that fsspec closed would appear, with part of its bytes.
    end_helper();
    throw;
  }
  call({"finish"});
}

void UrlStore::upload(const fs::path& from, std::span<const std::string> names,
                      const std::string& to) {
  std::vector<std::string> words{"upload", from, locate(to)};
  words.insert(words.end(), names.begin(), names.end());
  call(words);
}

void UrlStore::download(const std::string& from, std::span<const std::string> names,
                        const fs::path& to) {
  for (const auto& name : names) {
    if (!download_file(locate(from.empty() ? name : fmt::format("{}/{}", from, name)), to / name)) {
      throw Damage(name + " is missing");
    }
  }
}

bool UrlStore::download_file(const std::string& url, const fs::path& destination) {
  return !call({"download", url, destination}).empty();
}

std::vector<std::string> UrlStore::list(const std::string& folder) {
  return call({"entries", locate(folder)});
}

std::optional<std::string> UrlStore::read(const std::string& name) {
  const auto text = call({"read", locate(name)});
  return text.empty() ? std::nullopt : std::optional(text[0]);
}

std::optional<uint64_t> UrlStore::size(const std::string& name) {
  const auto found = call({"size", locate(name)});
  return found.empty() ? std::nullopt : std::optional(std::stoull(found[0]));
}

void UrlStore::move(const std::string& from, const std::string& to) {
  call({"move", locate(from), locate(to)});
}

void UrlStore::remove(const std::string& name) { call({"remove", locate(name)}); }

std::unique_ptr<CatalogStore> open_store(const std::string& place, std::stop_token stop) {
  if (is_url(place)) return std::make_unique<UrlStore>(place, std::move(stop));
  return std::make_unique<FolderStore>(place);
}

}  // namespace oarlock::checkpoint

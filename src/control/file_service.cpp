#include "control/file_service.hpp"

#include <fcntl.h>

#include "checkpoint/store.hpp"
#include "data/files.hpp"
#include "os/machine.hpp"
#include "os/process.hpp"
#include "package/outputs.hpp"

namespace oarlock::control {
namespace {

constexpr size_t most_transfers = 4096;

void take_files(link::FileLink& link, const fs::path& folder, os::Durability durability) {
  link.receive_tree(folder, durability);
  link.tell(wire::End{});
}

void send_dataset(link::FileLink& link, const RunSpec& run, const std::string& name) {
  const auto dataset = run.datasets.find(name);
  if (dataset == run.datasets.end()) throw std::runtime_error("the run has no such dataset");
  size_t index = 0;
  for (const auto& file : data::list_files(dataset->second)) {
    link.send_file(data::name_in_order(index++, file), file);
  }
  link.tell(wire::End{});
}

}  // namespace

FileService::FileService(store::JobFolder folder, const JobRecord& job)
    : folder_(std::move(folder)), brief_{job.spec, os::random_hex(16), os::boot_id()} {}

void FileService::begin_attempt(int attempt, const RunSpec& run) {
  const std::scoped_lock lock(mutex_);
  current_ = {attempt, run};
}

FileService::Current FileService::current() {
  const std::scoped_lock lock(mutex_);
  return current_;
}

void FileService::serve(std::unique_ptr<link::TlsSession> session) {
  std::erase_if(transfers_, [](const Transfer& transfer) { return transfer.over.load(); });
  if (transfers_.size() >= most_transfers) return;
  Transfer& transfer = transfers_.emplace_back();
  transfer.thread = os::start_thread(
      [this, &transfer,
       link = std::make_shared<link::FileLink>(std::move(session), transfer.stop.get_token())] {
        try {
          try {
            while (const auto request = link->try_hear()) answer(*link, *request);
          } catch (const std::exception& error) {
            link->tell(Dismiss{error.what()});
          }
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
          // The host has gone, and its own link will say so.
        }
        transfer.over = true;
      });
}

fs::path FileService::folder_of(wire::Area area) {
  const JobSpec& spec = brief_.spec;
  switch (area) {
    case wire::Area::job:
      return folder_.path();
    case wire::Area::working:
      return spec.working_folder;
    case wire::Area::job_dir:
      return fs::path(spec.working_folder) / spec.job_dir;
    case wire::Area::code:
      return folder_.code();
    case wire::Area::packages:
      return folder_.packages();
    case wire::Area::call:
      return current().run.call_folder;
    case wire::Area::checkpoints:
      if (const Current now = current(); now.attempt >= 0 && !is_url(now.run.checkpoint_dir)) {
        return checkpoints_folder(now.run);
      }
      return {};
    case wire::Area::given:
      return current().run.from_checkpoint;
  }
  return {};
}

void FileService::answer(link::FileLink& link, const wire::FileMessage& request) {
  const auto run_of = [&](int attempt) {
    Current now = current();
    if (attempt != now.attempt || attempt < 0) throw std::runtime_error("that attempt is over");
    return std::move(now.run);
  };
  std::visit(
      Overloaded{[&](const wire::AskJob&) { link.tell(brief_); },
                 [&](const wire::Probe& probe) { show_marker(link, probe.area); },
                 [&](const wire::Fetch& fetch) { send_files(link, fetch); },
                 [&](const wire::FetchFilesOf& fetch) {
                   send_dataset(link, current().run, fetch.dataset);
                 },
                 [&](const wire::PutPart& put) {
                   const fs::path checkpoints = checkpoints_folder(run_of(put.attempt));
                   if (!checkpoint::is_staging_name(put.folder, put.attempt)) {
                     throw std::runtime_error("the host named a folder that is not a save's");
                   }
                   take_files(link, checkpoints / put.folder, os::Durability::synced);
                 },
                 [&](const wire::PutResults& put) {
                   const RunSpec run = run_of(put.attempt);
                   if (!calls_function(run)) throw std::runtime_error("this run calls no function");
                   take_files(link, run.call_folder, os::Durability::cached);
                 },
                 [&](const wire::PutOutputs& put) {
                   check_name(put.label);
                   // The host deletes its own copies once it is answered.
                   take_files(link, package::incoming_outputs(folder_, put.label),
                              os::Durability::synced);
                 },
                 [](const auto&) { throw std::runtime_error("a message came out of turn"); }},
      request);
}

void FileService::show_marker(link::FileLink& link, wire::Area area) {
  const fs::path folder = folder_of(area);
  const fs::path marker = folder / (".oarlock-probe-" + os::random_hex(16));
  std::error_code ignored;
  if (area == wire::Area::job_dir || area == wire::Area::checkpoints) {
    fs::create_directories(folder, ignored);
  }
  const bool made = !folder.empty() &&
                    os::Fd(open(marker.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  try {
    link.tell(wire::Marker{made ? marker.string() : ""});
    link.expect<wire::End>();
  } catch (...) {
    fs::remove(marker, ignored);
    throw;
  }
  fs::remove(marker, ignored);
  link.tell(wire::End{});
}

void FileService::send_files(link::FileLink& link, const wire::Fetch& fetch) {
  const fs::path area = fetch.area >= wire::Area::code ? folder_of(fetch.area) : "";
  const auto within = [&](const fs::path& name) {
    if (area.empty() || !os::is_contained(name)) {
      throw std::runtime_error("the host asked for a file outside the job");
    }
    return area / name;
  };
  if (fetch.names.empty()) {
    // A call's folder also holds a checkpoint to start from, which goes only to hosts that load it.
    link.send_tree(within("."), "", [&](const fs::directory_entry& entry) {
      const fs::path parent = entry.path().parent_path();
      return fetch.area == wire::Area::call ? entry.is_regular_file() && parent == within(".")
                                            : parent.filename() != "__pycache__";
    });
  }
  for (const auto& name : fetch.names) {
    const fs::path path = within(fs::path(fetch.folder) / name);
    if (!fs::is_directory(path)) {
      link.send_file(name, path);
      continue;
    }
    link.tell(wire::FileStart{name + "/"});
    link.send_tree(path, name + "/");
  }
  link.tell(wire::End{});
}

}  // namespace oarlock::control

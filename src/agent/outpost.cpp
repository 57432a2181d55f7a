#include "agent/outpost.hpp"

#include <unistd.h>

#include <algorithm>

#include "os/machine.hpp"
#include "os/network.hpp"
#include "package/code_copy.hpp"
#include "package/outputs.hpp"

namespace oarlock::agent {
namespace {

// Every copied file gets this file's time, so one with any other time is a task's work.
constexpr const char* stamp_name = "copied";

bool is_output(const fs::directory_entry& entry, std::optional<fs::file_time_type> stamp) {
  return entry.is_regular_file() && entry.last_write_time() != stamp &&
         entry.path().parent_path().filename() != "__pycache__";
}

}  // namespace

bool is_shared(link::FileLink& link, wire::Area area) {
  link.tell(wire::Probe{area});
  const auto marker = link.expect<wire::Marker>();
  std::error_code ignored;
  const bool seen = !marker.path.empty() && fs::exists(marker.path, ignored);
  link.finish_sending();
  return seen;
}

Outpost::Outpost(wire::JoinOrder order) : order_(std::move(order)), scratch_(order_.scratch) {
  auto link = open_file_link({});
  link.tell(wire::AskJob{});
  brief_ = link.expect<wire::JobBrief>();
  if (os::try_read_file(scratch_ / stamp_name).value_or(brief_.instance) != brief_.instance) {
    throw link::Dismissed(
        {"the job was started again while this host was away, and its code may have changed; run "
         "this command again"});
  }
  is_controllers_machine_ = brief_.boot_id == os::boot_id() && is_shared(link, wire::Area::job);
  shares_working_folder_ = is_controllers_machine_ ? fs::is_directory(brief_.spec.working_folder)
                                                   : is_shared(link, wire::Area::working);
  shares_job_dir_ = !has_local_job_dir(brief_.spec) || is_shared(link, wire::Area::job_dir);
  if (!is_controllers_machine_ && !fs::exists(scratch_ / stamp_name)) fetch_code(link);
  if (!is_controllers_machine_ && !brief_.spec.packages.digest.empty()) {
    link.tell(wire::Fetch{wire::Area::packages});
    link.receive_tree(scratch_ / "packages", os::Durability::cached);
  }
  if (!shares_job_dir_) fs::create_directories(scratch_ / package::job_dir_outputs);
}

void Outpost::fetch_code(link::FileLink& link) const {
  const auto layout = package::layout_of(brief_.spec);
  const fs::path work = scratch_ / package::working_outputs;
  fs::remove_all(work);
  fs::create_directories(work / layout.code);
  fs::create_directories(work / layout.working);
  link.tell(wire::Fetch{wire::Area::code});
  const auto stamp = std::chrono::floor<std::chrono::seconds>(fs::file_time_type::clock::now()) -
                     std::chrono::minutes(1);
  for (const auto& file : link.receive_tree(work / layout.code, os::Durability::cached)) {
    fs::last_write_time(file, stamp);
  }
  os::replace_file(scratch_ / stamp_name, brief_.instance, os::Durability::cached);
  fs::last_write_time(scratch_ / stamp_name, stamp);
}

std::unique_ptr<link::TlsSession> Outpost::dial(std::string_view purpose,
                                                const std::stop_token& stop) const {
  return link::dial(order_.endpoint_host, order_.endpoint_port, order_.secret, purpose, stop);
}

Arrival Outpost::arrival(int socket) const {
  const std::string address =
      order_.local_address.empty() ? os::local_address(socket) : order_.local_address;
  const std::string interface = os::interface_of(address);
  return {.host = {.name = os::host_name(),
                   .address = address,
                   .interface =
                       interface.empty() ? os::interface_of(os::local_address(socket)) : interface,
                   .cores = os::usable_cores(),
                   .has_accelerator = os::has_accelerator(),
                   .agent_pid = getpid()},
          .gpus = os::gpus(),
          .node_rank = order_.node_rank,
          .nodes = order_.nodes,
          .run_id = order_.run_id,
          .workers = order_.workers,
          .program = order_.program ? order_.program->target : "",
          .is_controllers_machine = is_controllers_machine_};
}

void Outpost::adapt(JobSpec& spec) const {
  const auto layout = package::layout_of(spec);
  const fs::path work = scratch_ / package::working_outputs;
  if (!shares_job_dir_) {
    spec.job_dir = scratch_ / package::job_dir_outputs;
  } else if (has_local_job_dir(spec) && !shares_working_folder_) {
    spec.job_dir = fs::path(spec.working_folder) / spec.job_dir;
  }
  if (!is_controllers_machine_) {
    spec.code.copy = (work / layout.code).lexically_normal();
    spec.packages.folder = scratch_ / "packages";
  }
  if (!shares_working_folder_) {
    spec.working_folder =
        is_controllers_machine_ ? fs::path(spec.code.copy) : work / layout.working;
  }
  for (const auto& [name, value] : order_.environment) spec.environment[name] = value;
  if (!order_.python.empty()) spec.python = order_.python;
}

void Outpost::adapt(Program& program) const {
  if (order_.program) program.arguments = order_.program->arguments;
}

std::unique_ptr<Depot> Outpost::make_depot() const {
  return is_controllers_machine_ ? make_local_depot() : make_remote_depot(*this);
}

void Outpost::return_outputs(const std::string& label, const std::stop_token& stop) const {
  const auto stamp = fs::exists(scratch_ / stamp_name)
                         ? std::optional(fs::last_write_time(scratch_ / stamp_name))
                         : std::nullopt;
  auto link = open_file_link(stop);
  link.tell(wire::PutOutputs{label});
  for (const std::string area : {package::working_outputs, package::job_dir_outputs}) {
    if (fs::exists(scratch_ / area)) {
      link.send_tree(scratch_ / area, area + "/",
                     [&](const auto& entry) { return is_output(entry, stamp); });
    }
  }
  link.finish_sending();
  fs::remove_all(scratch_);
}

bool tidy_scratch(const fs::path& scratch) {
  std::error_code error;
  const auto stamp = fs::last_write_time(scratch / stamp_name, error);
  const bool tasks_may_have_run = !error;
  bool kept = false;
  for (const auto& area : fs::directory_iterator(scratch, error)) {
    const fs::path name = area.path().filename();
    const bool holds_outputs =
        tasks_may_have_run &&
        (name == package::working_outputs || name == package::job_dir_outputs) &&
        std::ranges::any_of(fs::recursive_directory_iterator(area.path(), error),
                            [&](const auto& entry) { return is_output(entry, stamp); });
    kept |= holds_outputs;
    if (!holds_outputs && name != stamp_name) fs::remove_all(area.path(), error);
  }
  if (!kept) fs::remove_all(scratch, error);
  return kept;
}

}  // namespace oarlock::agent

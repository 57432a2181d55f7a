#pragma once

#include "agent/depot.hpp"
#include "link/file_link.hpp"

namespace oarlock::agent {

/// A host that reaches the controller over the network, and what it keeps in its scratch folder:
/// the copy of the code, the files that its tasks write, and checkpoints on their way.
class Outpost {
 public:
  /// Asks for the job, finds out which folders the two machines share, and fetches the code.
  explicit Outpost(wire::JoinOrder order);

  std::unique_ptr<link::TlsSession> dial(std::string_view purpose,
                                         const std::stop_token& stop) const;
  link::FileLink open_file_link(const std::stop_token& stop) const {
    return {dial("files", stop), stop};
  }
  const fs::path& scratch() const { return scratch_; }
  const std::string& job_name() const { return brief_.spec.name; }

  Arrival arrival(int socket) const;
  /// Turns the controller's paths into this host's.
  void adapt(JobSpec& spec) const;
  void adapt(Program& program) const;
  std::unique_ptr<Depot> make_depot() const;

  /// Sends home what the tasks wrote, and then removes the scratch folder.
  void return_outputs(const std::string& label, const std::stop_token& stop) const;

 private:
  void fetch_code(link::FileLink& link) const;

  wire::JoinOrder order_;
  fs::path scratch_;
  wire::JobBrief brief_;
  bool is_controllers_machine_ = false;
  bool shares_working_folder_ = false;
  bool shares_job_dir_ = false;
};

/// Whether this host sees one of the controller's folders under the same path.
bool is_shared(link::FileLink& link, wire::Area area);

std::unique_ptr<Depot> make_remote_depot(const Outpost& outpost);

/// Removes a scratch folder, but for files that tasks wrote and that never got home. Returns
/// whether there are any.
bool tidy_scratch(const fs::path& scratch);

}  // namespace oarlock::agent

#include <unistd.h>

#include <mutex>

#include "agent/link_store.hpp"

namespace oarlock::agent {
namespace {

class RemoteDepot : public Depot {
 public:
  explicit RemoteDepot(const Outpost& outpost) : outpost_(outpost) {
    // An earlier agent of this host may have died with these half made.
    for (const auto* folder : {"saves", "loads", "calls", "datasets"}) {
      fs::remove_all(outpost.scratch() / folder);
    }
  }

  bool is_controllers_machine() const override { return false; }

  bool shares_checkpoints(const RunSpec& run, const std::stop_token& stop) override {
    const std::scoped_lock lock(mutex_);
    if (!shared_.contains(run.number)) {
      auto link = outpost_.open_file_link(stop);
      shared_[run.number] = is_shared(link, wire::Area::checkpoints) &&
                            access(checkpoints_folder(run).c_str(), W_OK) == 0;
    }
    return shared_.at(run.number);
  }

  std::unique_ptr<checkpoint::Store> open_link(const RunSpec& /*run*/, int attempt, bool given,
                                               const std::stop_token& stop) override {
    return std::make_unique<LinkStore>(outpost_, attempt,
                                       given ? wire::Area::given : wire::Area::checkpoints, stop);
  }

  fs::path scratch(const RunSpec& /*run*/) override { return outpost_.scratch(); }

  fs::path fetch_call(const RunSpec& run, const std::stop_token& stop) override {
    if (call_run_ == run.number) return call_folder();
    fs::remove_all(call_folder());
    fs::create_directories(call_folder());
    auto link = outpost_.open_file_link(stop);
    link.tell(wire::Fetch{wire::Area::call});
    link.receive_tree(call_folder(), os::Durability::cached);
    call_run_ = run.number;
    return call_folder();
  }

  fs::path fetch_dataset(const RunSpec& run, const std::string& name,
                         const std::stop_token& stop) override {
    check_name(name);
    const fs::path all = outpost_.scratch() / "datasets";
    if (std::exchange(datasets_run_, run.number) != run.number) fs::remove_all(all);
    fs::path folder = all / "whole" / name;
    if (fs::exists(folder)) return folder;
    fs::remove_all(all / "draft");
    fs::create_directories(all / "draft");
    auto link = outpost_.open_file_link(stop);
    link.tell(wire::FetchFilesOf{name});
    link.receive_tree(all / "draft", os::Durability::cached);
    fs::create_directories(folder.parent_path());
    fs::rename(all / "draft", folder);
    return folder;
  }

  void store_results(int attempt, const std::string& task, const std::stop_token& stop) override {
    auto link = outpost_.open_file_link(stop);
    link.tell(wire::PutResults{attempt});
    for (const auto& entry : fs::directory_iterator(call_folder())) {
      const std::string name = entry.path().filename();
      if (!name.starts_with(fmt::format("{}-{}.", attempt, task))) continue;
      link.send_file(name, entry.path());
      fs::remove(entry.path());
    }
    link.finish_sending();
  }

 private:
  fs::path call_folder() const { return outpost_.scratch() / "calls"; }

  const Outpost& outpost_;
  std::mutex mutex_;
  /// By run.
  std::map<int, bool> shared_;
  std::optional<int> call_run_;
  std::optional<int> datasets_run_;
};

}  // namespace

std::unique_ptr<Depot> make_remote_depot(const Outpost& outpost) {
  return std::make_unique<RemoteDepot>(outpost);
}

}  // namespace oarlock::agent

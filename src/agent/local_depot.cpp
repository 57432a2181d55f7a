#include <mutex>

#include "agent/depot.hpp"
#include "checkpoint/folder_store.hpp"

namespace oarlock::agent {
namespace {

class LocalDepot : public Depot {
 public:
  ~LocalDepot() override {
    std::error_code ignored;
    for (const auto& folder : scratches_) fs::remove_all(folder, ignored);
  }

  bool is_controllers_machine() const override { return true; }
  bool shares_checkpoints(const RunSpec& /*run*/, const std::stop_token& /*stop*/) override {
    return true;
  }
  std::unique_ptr<checkpoint::Store> open_link(const RunSpec& run, int /*attempt*/, bool given,
                                               const std::stop_token& /*stop*/) override {
    return std::make_unique<checkpoint::FolderStore>(given ? run.from_checkpoint
                                                           : checkpoints_folder(run));
  }
  fs::path scratch(const RunSpec& run) override {
    fs::path folder = fs::path(run.folder) / "scratch";
    const std::scoped_lock lock(mutex_);
    // An earlier agent may have died with files half made.
    if (scratches_.insert(folder).second) fs::remove_all(folder);
    return folder;
  }

  fs::path fetch_call(const RunSpec& run, const std::stop_token& /*stop*/) override {
    return run.call_folder;
  }
  fs::path fetch_dataset(const RunSpec& run, const std::string& name,
                         const std::stop_token& /*stop*/) override {
    return run.datasets.at(name);
  }

  void store_results(int /*attempt*/, const std::string& /*task*/,
                     const std::stop_token& /*stop*/) override {}

 private:
  std::mutex mutex_;
  std::set<fs::path> scratches_;
};

}  // namespace

std::unique_ptr<Depot> make_local_depot() { return std::make_unique<LocalDepot>(); }

}  // namespace oarlock::agent

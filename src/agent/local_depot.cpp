#include "agent/depot.hpp"
#include "checkpoint/staging.hpp"

namespace oarlock::agent {
namespace {

class LocalDepot : public Depot {
 public:
  fs::path staging(const RunSpec& run, const SaveId& save) const override {
    return checkpoint::staging_folder(checkpoints_folder(run), save);
  }
  FileEntry store_image(const RunSpec& run, const SaveId& save, int task, std::string_view image,
                        const std::stop_token& stop) override {
    return checkpoint::write_durably(staging(run, save),
                                     checkpoint::tensor_file_name(save.form, task), image, stop);
  }
  std::vector<FileEntry> store_folder(const RunSpec& run, const SaveId& save, int task,
                                      const std::stop_token& /*stop*/) override {
    return checkpoint::seal_part(staging(run, save), checkpoint::part_folder(task));
  }
  fs::path fetch(const CheckpointRef& checkpoint, std::optional<int> /*part*/, int /*reader*/,
                 const std::stop_token& /*stop*/) override {
    return checkpoint.path;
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
};

}  // namespace

std::unique_ptr<Depot> make_local_depot() { return std::make_unique<LocalDepot>(); }

}  // namespace oarlock::agent

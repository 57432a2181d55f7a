#include <algorithm>

#include "agent/outpost.hpp"
#include "checkpoint/checksum.hpp"
#include "checkpoint/staging.hpp"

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

  fs::path staging(const RunSpec& /*run*/, const SaveId& save) const override {
    return checkpoint::staging_folder(outpost_.scratch() / "saves", save);
  }

  FileEntry store_image(const RunSpec& /*run*/, const SaveId& save, int task,
                        std::string_view image, const std::stop_token& stop) override {
    const std::string name = checkpoint::tensor_file_name(save.form, task);
    auto link = outpost_.open_file_link(stop);
    link.tell(wire::PutPart{save});
    link.send_bytes(name, image);
    link.finish_sending();
    return {name, image.size(), checkpoint::checksum(image)};
  }

  std::vector<FileEntry> store_folder(const RunSpec& run, const SaveId& save, int task,
                                      const std::stop_token& stop) override {
    const std::string part = checkpoint::part_folder(task);
    auto files = checkpoint::seal_part(staging(run, save), part, os::Durability::cached);
    auto link = outpost_.open_file_link(stop);
    link.tell(wire::PutPart{save});
    link.tell(wire::FileStart{part});
    link.send_tree(staging(run, save) / part, part);
    link.finish_sending();
    fs::remove_all(staging(run, save) / part);
    return files;
  }

  fs::path fetch(const CheckpointRef& checkpoint, std::optional<int> part, int reader,
                 const std::stop_token& stop) override {
    const SaveForm form = checkpoint.info.save.form;
    fs::path folder = outpost_.scratch() / "loads" / checkpoint::checksum(checkpoint.path);
    const fs::path previous = std::exchange(last_read_[reader], folder);
    if (!previous.empty() && std::ranges::none_of(last_read_, [&](const auto& entry) {
          return entry.second == previous;
        })) {
      fs::remove_all(previous);
    }
    // The task itself says what is wrong with asking for the wrong form, or a shard that is not
    // there.
    const bool exists =
        is_folder(form) ? !part : part && *part >= 0 && *part < checkpoint.info.world_size;
    if (!exists) return checkpoint.path;
    const std::string wanted =
        is_folder(form) ? "files" : checkpoint::tensor_file_name(form, *part);
    if (fs::exists(folder / wanted)) return folder;

    const fs::path draft = outpost_.scratch() / "loads" / "draft";
    fs::remove_all(draft);
    const std::string source = checkpoint.own ? fs::path(checkpoint.path).filename() : ".";
    auto link = outpost_.open_file_link(stop);
    link.tell(wire::Fetch{checkpoint.own ? wire::Area::checkpoints : wire::Area::given,
                          source,
                          {checkpoint::manifest_name, wanted}});
    link.receive_tree(draft, os::Durability::cached);
    fs::create_directories(folder);
    for (const auto& name : {std::string(checkpoint::manifest_name), wanted}) {
      fs::rename(draft / name, folder / name);
    }
    return folder;
  }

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
  std::map<int, fs::path> last_read_;
  std::optional<int> call_run_;
  std::optional<int> datasets_run_;
};

}  // namespace

std::unique_ptr<Depot> make_remote_depot(const Outpost& outpost) {
  return std::make_unique<RemoteDepot>(outpost);
}

}  // namespace oarlock::agent

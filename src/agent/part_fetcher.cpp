#include "agent/part_fetcher.hpp"

#include "checkpoint/folder_store.hpp"
#include "checkpoint/format/checksum.hpp"
#include "checkpoint/format/pieces.hpp"
#include "checkpoint/listing.hpp"
#include "checkpoint/url_store.hpp"

namespace oarlock::agent {

bool PartFetcher::is_visible(const CheckpointRef& checkpoint) {
  if (is_url(checkpoint.path)) return false;
  if (depot_.is_controllers_machine() || checkpoint.path == last_visible_) return true;
  try {
    checkpoint::FolderStore store(checkpoint.path);
    if (!are_same(checkpoint::verify(store, "", false, {.count = 0}).checkpoint, checkpoint.info)) {
      return false;
    }
    last_visible_ = checkpoint.path;
    return true;
  } catch (const CheckpointError&) {
    // Even a disk that is shared may be slow to show a rename.
    return false;
  }
}

fs::path PartFetcher::folder_for(const CheckpointRef& checkpoint, int reader) {
  const fs::path all = depot_.scratch(run_) / "loads";
  fs::path folder =
      all / checkpoint::checksum(fmt::format("{} {}", checkpoint.path,
                                             checkpoint.info.time.time_since_epoch().count()));
  if (std::exchange(last_read_[reader], folder) == folder) return folder;
  fs::create_directories(folder);
  // This also takes what the tasks of earlier attempts read.
  for (const auto& entry : fs::directory_iterator(all)) {
    if (std::ranges::none_of(last_read_,
                             [&](const auto& one) { return one.second == entry.path(); })) {
      fs::remove_all(entry.path());
    }
  }
  return folder;
}

fs::path PartFetcher::fetch(const wire::FetchPart& request, int reader,
                            const std::stop_token& stop) {
  const CheckpointRef& checkpoint = request.checkpoint;
  if (is_visible(checkpoint)) return checkpoint.path;
  fs::path folder = folder_for(checkpoint, reader);
  const SaveForm form = checkpoint.info.save.form;
  const std::string wanted = request.rank_states ? checkpoint::rank_states_name
                             : is_folder(form)   ? "files"
                             : request.part      ? checkpoint::tensor_file_name(form, *request.part)
                                                 : checkpoint::index_name;
  if (fs::exists(folder / wanted)) return folder;

  const bool is_remote = is_url(checkpoint.path);
  if (is_remote && !url_) url_ = std::make_unique<checkpoint::UrlStore>(run_.checkpoint_dir, stop);
  const auto link = is_remote ? nullptr : depot_.open_link(run_, attempt_, !checkpoint.own, stop);
  checkpoint::Store& store = is_remote ? *url_ : *link;
  const std::string name = checkpoint.own ? fs::path(checkpoint.path).filename() : ".";
  const fs::path draft = folder / "draft";
  const checkpoint::Retries retries{.count = is_remote ? checkpoint::Retries::patient_count : 4,
                                    .stop = stop};
  checkpoint::read_from(checkpoint.path, retries, [&] {
    fs::remove_all(draft);
    fs::create_directories(draft);
    store.download(name, std::vector<std::string>{checkpoint::manifest_name}, draft);
    checkpoint::FolderStore local(draft);
    auto files = checkpoint::read_manifest(local, "").files;
    std::erase_if(files,
                  [&](const FileEntry& file) { return *fs::path(file.name).begin() != wanted; });
    checkpoint::download_files(store, name, files, draft);
    // A task verifies tensor files as it reads them.
    local.check("", files, is_folder(form));
    for (const auto& entry : {std::string(checkpoint::manifest_name), wanted}) {
      fs::rename(draft / entry, folder / entry);
    }
  });
  return folder;
}

}  // namespace oarlock::agent

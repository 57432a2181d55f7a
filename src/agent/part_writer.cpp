#include "agent/part_writer.hpp"

#include "checkpoint/folder_form.hpp"
#include "checkpoint/folder_store.hpp"
#include "checkpoint/url_store.hpp"
#include "os/installation.hpp"
#include "os/threads.hpp"

namespace oarlock::agent {
namespace {

constexpr size_t most_lanes = 8;

}  // namespace

PartWriter::PartWriter(link::Loop& loop, Uplink& uplink, Depot& depot, const Prepare& plan,
                       const link::Handler& on_idle)
    : depot_(depot),
      run_(plan.run),
      attempt_(plan.attempt),
      retries_{.count = is_url(run_.checkpoint_dir) ? checkpoint::Retries::patient_count : 4,
               .stop = stop_.get_token()},
      folders_(loop, on_idle) {
  // Finding the interpreter waits for a child, which only the loop's thread may do.
  if (is_url(run_.checkpoint_dir)) os::installation();
  for (const auto& task : plan.tasks) tasks_.push_back(task.id);
  while (lanes_.size() < std::min(most_lanes, tasks_.size())) lanes_.emplace_back(loop, on_idle);
  const auto tell = lifetime_.guard([&uplink](const std::string& error) {
    uplink.tell(
        HostNotice{"storage", "cannot write a checkpoint now, and will try again: " + error});
  });
  retries_.on_delay = [&loop, tell](const std::string& error) {
    loop.post([tell, error] { tell(error); });
  };
}

bool PartWriter::busy() const {
  return folders_.busy() ||
         std::ranges::any_of(lanes_, [](const Lane& lane) { return lane.work.busy(); });
}

PartWriter::Lane& PartWriter::lane_of(int task) {
  return lanes_[(std::ranges::find(tasks_, task) - tasks_.begin()) % lanes_.size()];
}

bool PartWriter::writes_in_place() const {
  return !is_url(run_.checkpoint_dir) &&
         retries_.run([&] { return depot_.shares_checkpoints(run_, retries_.stop); });
}

fs::path PartWriter::staging(const SaveId& save, int task) const {
  const std::string name = checkpoint::staging_name(save);
  return writes_in_place() ? fs::path(checkpoints_folder(run_)) / name
                           : depot_.scratch(run_) / "saves" / fmt::format("{}{}", task, name);
}

void PartWriter::open_store(Lane& lane) const {
  if (is_url(run_.checkpoint_dir)) {
    auto store = std::make_unique<checkpoint::UrlStore>(run_.checkpoint_dir, retries_.stop);
    // A host with no credentials should not be waited for as a store that is away is.
    if (attempt_ == 0)
      checkpoint::Retries{.count = 5, .stop = retries_.stop}.run([&] { store->probe(); });
    lane.store = std::move(store);
  } else if (writes_in_place()) {
    lane.store = std::make_unique<checkpoint::FolderStore>(checkpoints_folder(run_));
  } else {
    lane.store = depot_.open_link(run_, attempt_, false, retries_.stop);
  }
}

void PartWriter::make_folder(const SaveId& save, int task, Made then) {
  const auto folder = std::make_shared<fs::path>();
  folders_.add(
      [this, save, task, folder](const auto&) {
        *folder = (staging(save, task) / checkpoint::part_folder(task)).parent_path();
        retries_.run([&] { fs::create_directories(*folder); });
      },
      [folder, then = std::move(then)](const auto& failure) { then(*folder, failure); });
}

void PartWriter::write(const SaveId& save, int task,
                       std::function<WrittenPart(checkpoint::Store&)> work, Written then) {
  const auto written = std::make_shared<PartWritten>(PartWritten{attempt_, task, save});
  Lane& lane = lane_of(task);
  lane.work.add(
      [this, &lane, written, work = std::move(work)](const auto&) {
        if (!lane.store) {
          // The task that has just saved is about to need its core again.
          os::run_in_background();
          open_store(lane);
        }
        written->part = work(*lane.store);
      },
      [written, then = std::move(then)](std::optional<std::string> failure) {
        written->failure = std::move(failure);
        then(std::move(*written));
      });
}

void PartWriter::write_image(const SaveId& save, int task, std::shared_ptr<os::Mapping> memory,
                             size_t size, Written then) {
  const auto work = [this, save, task, memory = std::move(memory), size](checkpoint::Store& store) {
    return retries_.run([&] {
      return checkpoint::write_part(store, save, task, memory->text().substr(0, size),
                                    retries_.stop);
    });
  };
  write(save, task, work, std::move(then));
}

void PartWriter::write_folder(const SaveId& save, int task, Written then) {
  const auto work = [this, save, task](checkpoint::Store& store) {
    const fs::path folder = staging(save, task);
    WrittenPart part{retries_.run([&] { return checkpoint::list_part(folder, task); })};
    const auto upload = [&] {
      store.upload(folder, checkpoint::file_names(part.files), checkpoint::staging_name(save));
    };
    // After a failed flush the kernel may have dropped the bytes, and a second would not say so.
    writes_in_place() ? upload() : retries_.run(upload);
    return part;
  };
  write(save, task, work, std::move(then));
  drop_folder(save, task);
}

void PartWriter::drop_folder(const SaveId& save, int task) {
  lane_of(task).work.add([this, save, task](const auto&) {
    if (!writes_in_place()) fs::remove_all(staging(save, task));
  });
}

}  // namespace oarlock::agent

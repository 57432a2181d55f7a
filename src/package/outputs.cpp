#include "package/outputs.hpp"

#include <fcntl.h>

#include <set>

#include "checkpoint/format/checksum.hpp"
#include "package/code_copy.hpp"

namespace oarlock::package {
namespace {

void move_file(const fs::path& from, fs::path to) {
  fs::create_directories(to.parent_path());
  while (fs::exists(fs::symlink_status(to))) to += "~";
  std::error_code other_disk;
  fs::rename(from, to, other_disk);
  if (!other_disk) return;
  fs::copy(from, to, fs::copy_options::copy_symlinks);
  fs::remove(from);
}

bool same_contents(const fs::path& one, const fs::path& other) {
  const auto sum = [](const fs::path& path) {
    return checkpoint::checksum_of_file(os::open_file(path, O_RDONLY).get());
  };
  return fs::is_regular_file(other) && fs::file_size(one) == fs::file_size(other) &&
         sum(one) == sum(other);
}

class Placer {
 public:
  Placer(fs::path kept, Time started) : kept_(std::move(kept)), started_(started) {}

  void place_all(const fs::path& incoming, const fs::path& destination, const std::string& label,
                 bool is_lead) {
    if (!fs::is_directory(incoming)) return;
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(incoming)) {
      if (entry.is_regular_file()) files.push_back(entry.path());
    }
    for (const auto& file : files) {
      const fs::path name = file.lexically_relative(incoming);
      const fs::path kept_name = incoming.filename() / name;
      try {
        if (place(file, destination / name, kept_name, is_lead)) {
          placed_[destination].insert(name);
          continue;
        }
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
        // The folder cannot be written, so this one stays with the job too.
      }
      move_file(file, kept_ / label / kept_name);
      ++set_aside_;
    }
  }

  std::vector<std::string> account() const {
    std::vector<std::string> lines;
    for (const auto& [folder, files] : placed_) {
      const std::vector<std::string> names(files.begin(), files.end());
      lines.push_back(fmt::format("brought back from other hosts to {}: {}", folder.string(),
                                  list_briefly(names)));
    }
    if (set_aside_ > 0) {
      lines.push_back(fmt::format("kept {} whose name was taken in {}, by host",
                                  counted(set_aside_, "file"), kept_.string()));
    }
    return lines;
  }

 private:
  bool place(const fs::path& file, const fs::path& target, const fs::path& kept_name,
             bool is_lead) {
    const bool is_first = claimed_.insert(target).second;
    if (fs::exists(target)) {
      if (same_contents(file, target)) return true;
      const bool is_from_this_job =
          std::chrono::file_clock::to_sys(fs::last_write_time(target)) >= started_;
      if (!is_first || fs::is_directory(target) || (is_from_this_job && !is_lead)) return false;
      move_file(target, kept_ / "replaced" / kept_name);
      ++set_aside_;
    }
    move_file(file, target);
    return true;
  }

  fs::path kept_;
  Time started_;
  std::set<fs::path> claimed_;
  std::map<fs::path, std::set<std::string>> placed_;
  size_t set_aside_ = 0;
};

}  // namespace

fs::path incoming_outputs(const store::JobFolder& job, const std::string& label) {
  return job.outputs() / "incoming" / label;
}

std::vector<std::string> place_outputs(const store::JobFolder& job, const JobSpec& spec,
                                       std::span<const std::string> labels, bool lead_was_first,
                                       Time started) {
  Placer placer(job.outputs(), started);
  for (const auto& label : labels) {
    const fs::path incoming = incoming_outputs(job, label);
    const bool is_lead = lead_was_first && &label == labels.data();
    placer.place_all(incoming / working_outputs, layout_of(spec).home, label, is_lead);
    if (has_local_job_dir(spec)) {
      placer.place_all(incoming / job_dir_outputs, fs::path(spec.working_folder) / spec.job_dir,
                       label, is_lead);
    }
    fs::remove_all(incoming);
  }
  std::error_code not_empty;
  fs::remove(job.outputs() / "incoming", not_empty);
  fs::remove(job.outputs(), not_empty);
  return placer.account();
}

}  // namespace oarlock::package

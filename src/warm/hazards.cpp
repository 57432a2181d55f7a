#include "warm/hazards.hpp"

#include <unistd.h>

#include "os/files.hpp"
#include "os/process.hpp"

namespace oarlock::warm {
namespace {

/// Each number, with what it refers to.
std::vector<std::pair<std::string, std::string>> open_files() {
  std::vector<std::pair<std::string, std::string>> files;
  for (const auto& number : entries_of("/proc/self/fd")) {
    std::error_code error;
    const std::string target = fs::read_symlink("/proc/self/fd/" + number, error);
    // One of them was the listing's own.
    if (!error) files.emplace_back(number, target);
  }
  return files;
}

}  // namespace

void Hazards::add(size_t module, const std::string& cause, std::string_view advice) {
  // A later finding is the more telling: an import that failed may have done so for lack of a rank.
  found_[module] = fmt::format("importing {} {}; {}", graph_.modules[module].name, cause, advice);
}

void Hazards::add_library(size_t module, const std::string& cause) {
  add(module, cause);
  const Module& culprit = graph_.modules[module];
  for (const size_t other : graph_.imports[culprit.import].modules) {
    if (top_level(graph_.modules[other].name) == top_level(culprit.name)) {
      exclude(other, found_.at(module));
    }
  }
}

void Hazards::look(std::optional<size_t> module) {
  for (auto& file : open_files()) descriptors_.try_emplace(std::move(file), module);
  for (const auto& thread : entries_of("/proc/self/task")) threads_.try_emplace(thread, module);
}

void Hazards::settle() {
  // A library that has touched a GPU shows here, by the driver's descriptors and threads.
  for (const auto& file : open_files()) {
    const std::string& target = file.second;
    const bool has_state =
        target != "/dev/null" && target != "/dev/random" && target != "/dev/urandom";
    if (const auto module = descriptors_[file]; module && has_state) {
      add_library(*module, fmt::format("leaves {} open", target));
    }
  }
  // OpenBLAS starts a pool at import but stops it before a fork, so count after one.
  if (entries_of("/proc/self/task").size() > 1) {
    const pid_t child = fork();
    if (child == 0) _exit(0);
    os::wait_for(child);
  }
  for (const auto& [thread, module] : threads_) {
    const auto name = os::try_read_file(fs::path("/proc/self/task") / thread / "comm");
    // The allocator that pyarrow bundles turns its background thread off in a forked child.
    if (module && name && name != "jemalloc_bg_thd\n") {
      add_library(*module, "starts a thread, which a fork would lose");
    }
  }
  // A library may make a lock only to learn whether it can.
  if (!with_shared_memory_.empty() &&
      os::read_file("/proc/self/maps").find(" rw-s ") != std::string::npos) {
    for (const size_t module : with_shared_memory_) {
      add(module, "maps memory, which every task would share");
    }
  }
  std::erase_if(made_, [&](const auto& at) { return !with_exit_handlers_.contains(at.second); });
  made_.insert(temporary_.begin(), temporary_.end());
  for (const auto& [path, module] : std::exchange(made_, {})) {
    if (access(path.c_str(), F_OK) != 0) continue;
    add(module, fmt::format("makes {}, which every task would share", path));
  }
}

void Hazards::remove_temporary_files() const {
  std::error_code ignored;
  for (const auto& [path, module] : temporary_) fs::remove_all(path, ignored);
}

}  // namespace oarlock::warm

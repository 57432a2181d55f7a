#include "os/machine.hpp"

#include <glob.h>
#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <sstream>

#include "os/environment.hpp"
#include "os/files.hpp"

namespace oarlock::os {
namespace {

size_t count_matches(const char* pattern) {
  glob_t found{};
  const size_t count =
      glob(pattern, GLOB_NOSORT | GLOB_BRACE, nullptr, &found) == 0 ? found.gl_pathc : 0;
  globfree(&found);
  return count;
}

std::vector<std::string> device_list(const std::string& text) {
  std::vector<std::string> devices;
  std::istringstream entries(text);
  // CUDA ignores everything from the first invalid entry on, and -1 is the usual way to say none.
  for (std::string entry; std::getline(entries >> std::ws, entry, ',');) {
    if (entry.empty() || entry[0] == '-') break;
    devices.push_back(entry);
  }
  return devices;
}

/// This process's cgroup folders for a controller, with their ancestors, in both versions.
std::vector<fs::path> cgroup_folders(const std::string& controller) {
  std::vector<fs::path> folders;
  std::istringstream lines(try_read_file("/proc/self/cgroup").value_or(""));
  for (std::string id, names, path; std::getline(lines, id, ':') &&
                                    std::getline(lines, names, ':') && std::getline(lines, path);) {
    if (!names.empty() && ("," + names + ",").find("," + controller + ",") == names.npos) continue;
    folders.push_back(fs::path("/sys/fs/cgroup") / names);
    for (const auto& part : fs::path(path).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

}  // namespace

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

std::string boot_id() {
  return try_read_file("/proc/sys/kernel/random/boot_id").value_or(host_name());
}

int usable_cores() {
  cpu_set_t allowed;
  int cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  for (const auto& folder : cgroup_folders("cpu")) {
    const auto text = [&](const char* name) { return try_read_file(folder / name).value_or(""); };
    std::istringstream limit(text("cpu.max") + text("cpu.cfs_quota_us") +
                             text("cpu.cfs_period_us"));
    double quota = 0;
    double period = 0;
    if (limit >> quota >> period && quota > 0) {
      cores = std::min(cores, static_cast<int>(std::ceil(quota / period)));
    }
  }
  return cores;
}

uint64_t usable_memory() {
  uint64_t memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  for (const auto& folder : cgroup_folders("memory")) {
    for (const auto* name : {"memory.max", "memory.limit_in_bytes"}) {
      uint64_t limit = 0;
      if (std::istringstream(try_read_file(folder / name).value_or("")) >> limit) {
        memory = std::min(memory, limit);
      }
    }
  }
  return memory;
}

std::vector<std::string> gpus() {
  std::vector<std::string> devices;
  if (const auto stand_ins = variable("OARLOCK_GPUS")) {
    devices = device_list(*stand_ins);
  } else {
    devices.resize(count_matches("/dev/nvidia[0-9]*"));
    for (size_t index = 0; index < devices.size(); ++index) devices[index] = std::to_string(index);
  }
  const auto visible = variable("CUDA_VISIBLE_DEVICES");
  return visible && !devices.empty() ? device_list(*visible) : devices;
}

bool has_accelerator() {
  return !gpus().empty() ||
         count_matches("/dev/{kfd,dxg,accel*,neuron[0-9]*,davinci[0-9]*,vfio/[0-9]*}") > 0;
}

uint64_t out_of_memory_kills() {
  std::vector<fs::path> files{"/proc/vmstat"};
  for (const auto& folder : cgroup_folders("memory")) {
    files.insert(files.end(), {folder / "memory.events", folder / "memory.oom_control"});
  }
  // The innermost, since the machine's count takes in other users' jobs and other containers.
  for (const auto& file : std::views::reverse(files)) {
    std::istringstream counters(try_read_file(file).value_or(""));
    uint64_t value = 0;
    for (std::string name; counters >> name >> value;) {
      if (name == "oom_kill") return value;
    }
  }
  return 0;
}

}  // namespace oarlock::os

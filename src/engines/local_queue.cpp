#include "engines/local_queue.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "os/environment.hpp"
#include "os/machine.hpp"
#include "wire/json.hpp"

namespace oarlock::engines {

bool LocalQueue::is_needed(const JobSpec& spec) {
  return std::ranges::any_of(spec.roles, [](const Role& role) {
    return role.resources.cpus > 0 || role.resources.memory > 0 || role.resources.gpus > 0;
  });
}

LocalQueue::LocalQueue(link::Loop& loop, const JobRecord& job, fs::path folder, Callbacks callbacks)
    : loop_(loop),
      spec_(job.spec),
      folder_(std::move(folder)),
      callbacks_(std::move(callbacks)),
      ticket_{.job = job.spec.name, .owner_pid = job.owner_pid.value_or(job.controller_pid)},
      turn_(loop),
      timeout_(loop) {
  for (const auto& role : spec_.roles) {
    ticket_.cpus += role.count * role.resources.cpus;
    ticket_.memory += role.count * role.resources.memory;
  }
  turn_.after({}, [this] { consider(); });
}

LocalQueue::~LocalQueue() { withdraw(); }

fs::path LocalQueue::file(int64_t serial, const char* extension) const {
  return folder_ / fmt::format("{}.{}", serial, extension);
}

// Closing the bell is enough: whoever looks next clears the files away, under the lock.
void LocalQueue::withdraw() {
  awaited_.clear();
  timeout_.cancel();
  bell_.reset();
}

// Each change replaces the bell, which wakes those who wait on the old one.
void LocalQueue::publish() {
  os::replace_file(file(ticket_.serial, "json"), to_text(ticket_), os::Durability::cached);
  const fs::path bell = file(ticket_.serial, "bell");
  fs::remove(bell);
  if (mkfifo(bell.c_str(), S_IRUSR | S_IWUSR) != 0) os::throw_errno("cannot make " + bell.string());
  bell_ = os::open_file(bell, O_RDWR);
}

std::vector<LocalQueue::Other> LocalQueue::read_others() const {
  std::vector<Other> others;
  for (const auto& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() != ".json" || entry.path() == file(ticket_.serial, "json")) {
      continue;
    }
    const fs::path bell_path = fs::path(entry.path()).replace_extension("bell");
    os::Fd bell(open(bell_path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    char unused = 0;
    // An empty FIFO reads as ended only when nobody holds it open for writing.
    if (bell && read(bell.get(), &unused, 1) < 0) {
      others.push_back({parse_json(os::read_file(entry.path())).get<Ticket>(), std::move(bell)});
    } else {
      fs::remove(bell_path);
      fs::remove(entry.path());
    }
  }
  std::ranges::sort(others, {}, [](const Other& other) { return other.ticket.serial; });
  return others;
}

// Waiting for a job that only this process can end, or that this one runs inside, would never end.
bool LocalQueue::is_own(const Ticket& other) const {
  return other.owner_pid == ticket_.owner_pid || other.job == os::variable("OARLOCK_JOB");
}

void LocalQueue::consider() {
  awaited_.clear();
  std::optional<std::vector<Slot>> slots;
  try {
    fs::create_directories(folder_);
    const os::Fd lock = os::wait_for_lock(folder_ / "lock");
    auto others = read_others();
    if (ticket_.serial == 0) {
      ticket_.serial = others.empty() ? 1 : others.back().ticket.serial + 1;
      publish();
    }
    slots = try_to_fit(std::move(others));
  } catch (const std::exception& error) {
    withdraw();
    return callbacks_.refused(error.what());
  }
  if (!slots) return;
  timeout_.cancel();
  callbacks_.granted(std::move(*slots));
}

std::optional<std::vector<Slot>> LocalQueue::try_to_fit(std::vector<Other> others) {
  const bool holds_one = std::ranges::any_of(
      others, [&](const Other& other) { return other.ticket.granted && is_own(other.ticket); });
  // Those ahead may be waiting for that very job.
  for (auto ahead = others.rbegin(); !holds_one && ahead != others.rend(); ++ahead) {
    if (ahead->ticket.granted || ahead->ticket.serial > ticket_.serial) continue;
    const std::string reason = fmt::format("job {} is ahead in the queue", ahead->ticket.job);
    std::vector<Other> one;
    one.push_back(std::move(*ahead));
    wait_for(std::move(one), reason);
    return std::nullopt;
  }

  const double cores = os::usable_cores();
  const uint64_t memory = os::usable_memory();
  FreeGpus gpus;
  for (const auto& device : os::gpus()) {
    double& free = gpus.emplace_back(device, 1.0).second;
    for (const auto& other : others) {
      free -= other.ticket.gpus.contains(device) ? other.ticket.gpus.at(device) : 0;
    }
  }
  std::erase_if(others,
                [&](const Other& other) { return !other.ticket.granted || is_own(other.ticket); });
  Ticket held;
  std::vector<std::string> holders;
  bool one_runs_alone = false;
  for (const auto& [ticket, bell] : others) {
    held.cpus += ticket.cpus;
    held.memory += ticket.memory;
    one_runs_alone |= ticket.cpus > cores || ticket.memory > memory;
    holders.push_back(ticket.job);
  }

  auto slots = assign_gpus(spec_, all_slots(spec_), std::move(gpus));
  if (!slots && others.empty()) {
    refuse(
        "the GPUs that this job needs are held by another job of the same process; shut that one "
        "down first");
  }
  const bool too_large = ticket_.cpus > cores || ticket_.memory > memory;
  std::string lack;
  if (!slots) {
    lack = "too few GPUs are free";
  } else if (too_large || one_runs_alone) {
    if (!others.empty()) lack = "a job that is larger than the machine runs alone";
  } else if (held.cpus + ticket_.cpus > cores + 1e-6) {
    lack = fmt::format("it needs {:g} CPU{}, and {:g} of {} are free", ticket_.cpus,
                       ticket_.cpus == 1 ? "" : "s", std::max(0.0, cores - held.cpus), cores);
  } else if (held.memory + ticket_.memory > memory) {
    lack = fmt::format("it needs {} of memory, and {} of {} are free", format_bytes(ticket_.memory),
                       format_bytes(memory - std::min(memory, held.memory)), format_bytes(memory));
  }
  if (!lack.empty()) {
    wait_for(std::move(others), fmt::format("{} (held by {})", lack, list_briefly(holders)));
    return std::nullopt;
  }

  if (too_large) {
    callbacks_.notice(
        fmt::format("the job asks for {:g} CPUs{}, and this machine has {} and {}, so it runs "
                    "alone on what there is",
                    ticket_.cpus, ticket_.memory > 0 ? " and " + format_bytes(ticket_.memory) : "",
                    counted(static_cast<size_t>(cores), "CPU"), format_bytes(memory)));
  }
  for (const auto& slot : *slots) {
    for (const auto& gpu : slot.gpus) {
      ticket_.gpus[gpu] += std::min(1.0, spec_.roles[slot.role].resources.gpus);
    }
  }
  ticket_.granted = true;
  publish();
  return slots;
}

void LocalQueue::wait_for(std::vector<Other> others, const std::string& reason) {
  for (auto& other : others) {
    awaited_.emplace_back(loop_, std::move(other.bell)).when_readable([this] { consider(); });
  }
  if (std::exchange(last_reason_, reason) != reason) callbacks_.notice("waiting: " + reason);
  if (!spec_.reserve_timeout || timeout_.pending()) return;
  timeout_.after(*spec_.reserve_timeout, [this] {
    withdraw();
    callbacks_.refused(fmt::format("no room was found within {}: {}",
                                   format_duration(*spec_.reserve_timeout), last_reason_));
  });
}

}  // namespace oarlock::engines

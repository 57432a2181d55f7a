#include "warm/gang_progress.hpp"

#include <sys/mman.h>

#include "os/fd.hpp"

namespace oarlock::warm {
namespace {

constexpr size_t marks_size = 2 * sizeof(std::atomic<size_t>);

}  // namespace

// It is not writable yet, so that it is not taken for memory that an import has shared.
GangProgress::GangProgress()
    : marks_(static_cast<std::atomic<size_t>*>(
          mmap(nullptr, marks_size, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
  if (marks_ == MAP_FAILED) os::throw_errno("cannot map memory");
}

void GangProgress::join(const std::string& attempt) {
  if (mprotect(marks_, marks_size, PROT_READ | PROT_WRITE) != 0) os::throw_errno("mprotect");
  attempt_ = std::hash<std::string>()(attempt);
}

}  // namespace oarlock::warm

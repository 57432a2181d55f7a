#include "os/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "os/machine.hpp"
#include "os/threads.hpp"

namespace oarlock::os {
namespace {

// MADV_POPULATE_WRITE, which older C libraries do not name. Older kernels refuse it, harmlessly.
constexpr int populate_for_writing = 23;

uintptr_t page_floor(const std::byte* address) {
  return reinterpret_cast<uintptr_t>(address) & ~static_cast<uintptr_t>(getpagesize() - 1);
}

}  // namespace

Fd make_shared_memory(const char* label, size_t size) {
  Fd memory = Fd::checked(memfd_create(label, MFD_CLOEXEC), "cannot make shared memory");
  resize_file(memory.get(), size);
  return memory;
}

void resize_file(int fd, size_t size) {
  if (ftruncate(fd, static_cast<off_t>(size)) != 0) {
    throw_errno("cannot make room for " + std::to_string(size) + " bytes");
  }
}

Mapping::Mapping(size_t size, int protection, int flags, int fd) {
  if (size == 0) return;
  void* address = mmap(nullptr, size, protection, flags, fd, 0);
  if (address == MAP_FAILED) throw_errno("cannot map " + std::to_string(size) + " bytes");
  bytes_ = {static_cast<std::byte*>(address), size};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Mapping Mapping::shared(int fd, size_t size) {
  return {size, PROT_READ | PROT_WRITE, MAP_SHARED, fd};
}

Mapping Mapping::read_only(int fd, size_t size) { return {size, PROT_READ, MAP_SHARED, fd}; }

Mapping Mapping::copy_on_write(int fd, size_t size) {
  return {size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd};
}

Mapping Mapping::anonymous(size_t size) {
  Mapping mapping(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  madvise(mapping.bytes_.data(), size, MADV_HUGEPAGE);
  return mapping;
}

void prefault(std::span<std::byte> range) {
  const uintptr_t start = page_floor(range.data());
  madvise(reinterpret_cast<void*>(start),
          reinterpret_cast<uintptr_t>(range.data()) + range.size() - start, populate_for_writing);
}

void release_pages(std::span<std::byte> range) {
  const uintptr_t start = page_floor(range.data() + getpagesize() - 1);
  const uintptr_t end = page_floor(range.data() + range.size());
  if (end > start) madvise(reinterpret_cast<void*>(start), end - start, MADV_DONTNEED);
}

void read_exactly(int fd, std::span<std::byte> destination, uint64_t offset) {
  while (!destination.empty()) {
    const auto count = retry([&] {
      return pread(fd, destination.data(), destination.size(), static_cast<off_t>(offset));
    });
    if (count < 0) throw_errno("cannot read");
    if (count == 0) throw std::runtime_error("the file ends too soon");
    destination = destination.subspan(count);
    offset += count;
  }
}

void in_parallel(size_t count, size_t bytes, const std::function<void(size_t)>& work) {
  constexpr size_t bytes_worth_a_thread = size_t{4} << 20;
  // Beyond this the memory bus is the limit.
  static const size_t most_threads = std::min(usable_cores(), 8);
  share_among_threads(count, std::min(most_threads, bytes / bytes_worth_a_thread), work);
}

}  // namespace oarlock::os

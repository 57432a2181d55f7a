#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "os/fd.hpp"

namespace oarlock::os {

/// Memory with no name, which lasts while anyone has the descriptor or a mapping. It does not
/// count against the size of /dev/shm.
Fd make_shared_memory(const char* label, size_t size);
void resize_file(int fd, size_t size);

class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  static Mapping shared(int fd, size_t size);
  static Mapping read_only(int fd, size_t size);
  /// Shares each page with the file until this process writes to it.
  static Mapping copy_on_write(int fd, size_t size);
  /// Zeroed, and in huge pages where the kernel allows, which makes the first touch far cheaper.
  static Mapping anonymous(size_t size);

  std::span<std::byte> bytes() const { return bytes_; }
  std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()};
  }

 private:
  Mapping(size_t size, int protection, int flags, int fd);

  std::span<std::byte> bytes_;
};

/// Faults a range in with one call, in place of one fault a page.
void prefault(std::span<std::byte> range);
/// Gives back the whole pages of a range that is private to this process.
void release_pages(std::span<std::byte> range);

/// Throws if the file ends first.
void read_exactly(int fd, std::span<std::byte> destination, uint64_t offset);

/// Runs work(0) to work(count - 1) on as many threads as `bytes` of copying deserve. None is left
/// afterwards, so the process stays safe to fork. Rethrows the first exception.
void in_parallel(size_t count, size_t bytes, const std::function<void(size_t)>& work);

}  // namespace oarlock::os

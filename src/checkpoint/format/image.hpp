#pragma once

#include "checkpoint/format/contents.hpp"

// An image is a task's part of a save as it lies in the agent's memory: a binary table, and then
// each tensor in the order of axes that it had. It is made to be quick to write and to be used in
// place after a restart. It is never stored, so it has no version.
namespace oarlock::checkpoint {

/// Where each buffer goes. It refers to the buffers, which must outlive it.
class ImageLayout {
 public:
  /// Refuses what could not be made into a tensor file.
  ImageLayout(std::span<const Buffer> buffers, const Documents& documents);

  size_t size() const { return size_; }
  /// Of the destination, the bytes from `mapped` on have never been touched by this process.
  /// Buffers with `copy_to` go first, so that a device can copy while the CPU does.
  void write(std::span<std::byte> destination, size_t mapped) const;

 private:
  struct Placed {
    const Buffer* buffer;
    AxisOrder order;
    size_t offset;
    size_t size;
  };

  std::string table_;
  std::vector<Placed> placed_;
  size_t size_ = 0;
};

/// An image needs names that differ. A caller that has not made sure of it calls this.
void check_names(std::span<const Buffer> buffers);

/// Throws Damage if the image is malformed.
Table read_image_table(std::string_view image);

/// Throws if JSON of this size would not fit in a tensor file's header.
void check_header_size(size_t size);

}  // namespace oarlock::checkpoint

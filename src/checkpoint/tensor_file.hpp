#pragma once

#include <optional>

#include "oarlock/tensor.hpp"

// The safetensors format. A save builds the whole file in memory, so the same bytes serve a load
// from memory and one from disk.
namespace oarlock::checkpoint {

/// "F32".
std::string_view dtype_name(DType dtype);
DType parse_dtype(std::string_view name);

/// Appends a JSON string. A header is written as text, since building a tree first would take as
/// long as copying thousands of small tensors.
void append_quoted(std::string& json, std::string_view text);

/// Where each buffer goes. It refers to the buffers, which must outlive it.
class TensorLayout {
 public:
  TensorLayout(std::span<const Buffer> buffers, const std::string& structure);

  size_t size() const { return size_; }
  /// Of the destination, the bytes from `mapped` on have never been touched by this process.
  void write(std::span<std::byte> destination, size_t mapped) const;

 private:
  struct Placed {
    const Buffer* buffer;
    size_t offset;
    size_t size;
  };

  std::string header_;
  std::vector<Placed> placed_;
  size_t size_ = 0;
};

/// Copies the tensors out of the first `size` bytes of a file. Throws CheckpointError if the file
/// is malformed or does not match the checksum.
Checkpoint read_tensors(int fd, uint64_t size, const std::optional<std::string>& xxh3);

}  // namespace oarlock::checkpoint

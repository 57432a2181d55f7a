#pragma once

#include "checkpoint/format/contents.hpp"
#include "checkpoint/format/pieces.hpp"
#include "os/fd.hpp"

namespace oarlock::checkpoint {

/// One task's part of a checkpoint, open for reading. Calls throw Damage for wrong bytes, and
/// std::system_error if a file cannot be read.
class Part {
 public:
  /// Maps an image copy-on-write. Nobody may change that memory while any of its tensors lives.
  static Part map_image(int fd, uint64_t size);
  /// Reads and verifies all of a tensor file.
  static Part read_file(int fd, uint64_t size, const std::string& xxh3);
  /// Reads a tensor file's header. Each tensor is read and verified when it is asked for.
  static Part open_file(os::Fd file, uint64_t size, const PartIndex& index);

  Part(Part&&) = default;
  Part& operator=(Part&&) = default;

  const Documents& documents() const { return table_.documents; }
  const std::vector<StoredTensor>& tensors() const { return table_.tensors; }
  /// Its data may be null.
  const Tensor& describe(std::string_view name) const;

  /// The tensor, with its axes in `order`. Asking again gives the same memory.
  const Tensor& load(std::string_view name, const AxisOrder& order);
  /// The tensor is the block `held` of a larger one. Copies its overlap with `wanted` into
  /// row-major memory that holds `wanted`. Several threads may call this at once.
  void copy_overlap(std::string_view name, const Box& held, const Box& wanted,
                    std::byte* destination) const;

 private:
  explicit Part(Table table);
  size_t place_of(std::string_view name) const;
  void read_tensor(size_t place, std::span<std::byte> destination) const;

  Table table_;
  std::unordered_map<std::string_view, size_t> places_;
  os::Fd file_;
  std::vector<std::string> checksums_;
  std::vector<std::byte> scratch_;
};

/// Gives a tensor, whose size is set, memory of its own.
void allocate(Tensor& tensor);

}  // namespace oarlock::checkpoint

#pragma once

#include "os/memory.hpp"
#include "spec/values.hpp"

namespace oarlock::data {

/// NumPy's names: the kind, and the size in bytes.
OARLOCK_ENUM(Element, b1, i1, i2, i4, i8, u1, u2, u4, u8, f2, f4, f8)

/// Elements that lie side by side in every record.
struct Field {
  uint64_t offset = 0;
  Element element = Element::u1;
  uint64_t count = 0;
};

/// Lays columns of so many rows side by side, as a table's records.
void interleave(std::span<const std::span<const std::byte>> columns, size_t rows,
                std::span<std::byte> records);

/// Whether a gather can turn the one into the other.
bool converts(Element from, Element to);

/// One array of a batch, each row of which is some fields laid end to end.
class Output {
 public:
  using Copy = void (*)(const std::byte* from, std::byte* to, size_t amount);
  struct Piece {
    uint64_t from;
    uint64_t to;
    /// Bytes for a plain copy, and otherwise elements.
    uint64_t amount;
    Copy copy;
  };

  Output(Element element, std::span<const Field> fields);

  uint64_t row_size() const { return row_size_; }
  /// The bytes that a record must have.
  uint64_t reach() const { return reach_; }
  std::span<const Piece> pieces() const { return pieces_; }

 private:
  std::vector<Piece> pieces_;
  uint64_t row_size_ = 0;
  uint64_t reach_ = 0;
};

/// A mapped file of records of one size, followed by the strings that they refer to. A shuffled
/// row then costs one trip to memory, and not one for each column.
class Table {
 public:
  Table(int fd, uint64_t rows, uint64_t record_size);

  void gather(std::span<const uint64_t> rows, std::span<const Output> outputs,
              std::span<const std::span<std::byte>> arrays) const;
  /// The strings whose offsets and lengths lie at `offset` in the rows' records.
  std::vector<std::string_view> strings_at(std::span<const uint64_t> rows, uint64_t offset) const;

 private:
  const std::byte* record(uint64_t row) const {
    return mapping_.bytes().data() + row * record_size_;
  }

  os::Mapping mapping_;
  uint64_t rows_;
  uint64_t record_size_;
};

}  // namespace oarlock::data

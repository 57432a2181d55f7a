#include "data/table.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "os/files.hpp"

namespace oarlock::data {
namespace {

constexpr size_t cache_line = 64;
/// The processor follows a longer record by itself.
constexpr size_t most_prefetched = 8 * cache_line;
constexpr size_t rows_ahead = 16;

uint64_t size_of(Element element) { return name_of(element).back() - '0'; }

// GCC takes a function that only prefetches for one with no effect, and drops its calls.
[[gnu::always_inline]] inline void prefetch(const void* start, size_t size) {
  const auto* bytes = static_cast<const char*>(start);
  size = std::min(size, most_prefetched);
  for (size_t at = 0; at < size; at += cache_line) __builtin_prefetch(bytes + at);
  if (size > 0) __builtin_prefetch(bytes + size - 1);
}

void copy_bytes(const std::byte* from, std::byte* to, size_t size) { std::memcpy(to, from, size); }

template <class From, class To>
void convert(const std::byte* __restrict from, std::byte* __restrict to, size_t count) {
  for (size_t index = 0; index < count; ++index) {
    // Records are packed, so nothing in them is aligned.
    From value;
    __builtin_memcpy(&value, from + index * sizeof(From), sizeof(From));
    reinterpret_cast<To*>(to)[index] =
        static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

template <class To>
Output::Copy converter_to(Element from) {
  // In the order of Element.
  constexpr auto all = std::to_array<Output::Copy>(
      {convert<uint8_t, To>, convert<int8_t, To>, convert<int16_t, To>, convert<int32_t, To>,
       convert<int64_t, To>, convert<uint8_t, To>, convert<uint16_t, To>, convert<uint32_t, To>,
       convert<uint64_t, To>, nullptr, convert<float, To>, convert<double, To>});
  return all.at(static_cast<size_t>(from));
}

Output::Copy converter(Element from, Element to) {
  if (from == to) return copy_bytes;
  if (to == Element::f4) return converter_to<float>(from);
  if (to == Element::f8) return converter_to<double>(from);
  return to == Element::i8 && from < Element::u8 ? converter_to<int64_t>(from) : nullptr;
}

template <size_t Width>
void scatter(const std::byte* from, std::byte* to, size_t rows, size_t width, size_t stride) {
  for (size_t row = 0; row < rows; ++row) {
    std::memcpy(to + (row * stride), from + (row * width), Width > 0 ? Width : width);
  }
}

}  // namespace

void interleave(std::span<const std::span<const std::byte>> columns, size_t rows,
                std::span<std::byte> records) {
  if (rows == 0) return;
  const size_t record_size = records.size() / rows;
  size_t widths = 0;
  for (const auto column : columns) widths += column.size() / rows;
  if (widths != record_size) refuse("the columns do not fill the records");
  // So few records at a time that they stay in the cache until their last column.
  const size_t step = std::max<size_t>(16, (size_t{16} << 10) / std::max<size_t>(1, record_size));
  for (size_t first = 0; first < rows; first += step) {
    std::byte* to = records.data() + (first * record_size);
    for (const auto column : columns) {
      const size_t width = column.size() / rows;
      if (width == 0) continue;
      const auto copy = width == 8 ? scatter<8> : width == 4 ? scatter<4> : scatter<0>;
      copy(column.data() + (first * width), to, std::min(step, rows - first), width, record_size);
      to += width;
    }
  }
}

bool converts(Element from, Element to) { return converter(from, to) != nullptr; }

Output::Output(Element element, std::span<const Field> fields) {
  uint64_t last_end = 0;
  for (const Field& field : fields) {
    const Copy copy = converter(field.element, element);
    if (copy == nullptr) {
      refuse("cannot convert {} to {}", name_of(field.element), name_of(element));
    }
    const uint64_t size = field.count * size_of(field.element);
    const uint64_t amount = copy == copy_bytes ? size : field.count;
    if (!pieces_.empty() && pieces_.back().copy == copy && last_end == field.offset) {
      pieces_.back().amount += amount;
    } else {
      pieces_.push_back({field.offset, row_size_, amount, copy});
    }
    last_end = field.offset + size;
    reach_ = std::max(reach_, last_end);
    row_size_ += field.count * size_of(element);
  }
}

Table::Table(int fd, uint64_t rows, uint64_t record_size)
    : mapping_(os::Mapping::read_only(fd, os::file_size(fd))),
      rows_(rows),
      record_size_(record_size) {
  if (record_size != 0 && rows > mapping_.bytes().size() / record_size) {
    refuse("the table's file is too short for its {}", counted(rows, "row"));
  }
}

void Table::gather(std::span<const uint64_t> rows, std::span<const Output> outputs,
                   std::span<const std::span<std::byte>> arrays) const {
  bool fits = outputs.size() == arrays.size() &&
              std::ranges::all_of(rows, [&](uint64_t row) { return row < rows_; });
  for (size_t index = 0; fits && index < outputs.size(); ++index) {
    fits = outputs[index].reach() <= record_size_ &&
           arrays[index].size() == rows.size() * outputs[index].row_size();
  }
  if (!fits) refuse("the batch does not fit the table");

  for (size_t ahead = 0; ahead < rows.size() + rows_ahead; ++ahead) {
    if (ahead < rows.size()) prefetch(record(rows[ahead]), record_size_);
    if (ahead < rows_ahead) continue;
    const size_t place = ahead - rows_ahead;
    const std::byte* source = record(rows[place]);
    for (size_t index = 0; index < outputs.size(); ++index) {
      std::byte* target = arrays[index].data() + place * outputs[index].row_size();
      for (const auto& piece : outputs[index].pieces()) {
        piece.copy(source + piece.from, target + piece.to, piece.amount);
      }
    }
  }
}

std::vector<std::string_view> Table::strings_at(std::span<const uint64_t> rows,
                                                uint64_t offset) const {
  std::array<uint64_t, 2> extent{};
  for (const uint64_t row : rows) {
    if (row >= rows_ || offset + sizeof extent > record_size_) {
      refuse("the string is not in the table");
    }
    __builtin_prefetch(record(row) + offset);
  }
  const std::string_view heap = mapping_.text().substr(rows_ * record_size_);
  std::vector<std::string_view> strings;
  strings.reserve(rows.size());
  for (const uint64_t row : rows) {
    std::memcpy(extent.data(), record(row) + offset, sizeof extent);
    const auto string = strings.emplace_back(heap.substr(extent[0], extent[1]));
    prefetch(string.data(), string.size());
  }
  return strings;
}

}  // namespace oarlock::data

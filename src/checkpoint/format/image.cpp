#include "checkpoint/format/image.hpp"

#include <cstring>
#include <unordered_set>

#include "checkpoint/format/dtype.hpp"
#include "checkpoint/format/manifest.hpp"
#include "os/memory.hpp"

namespace oarlock::checkpoint {
namespace {

constexpr size_t fits_in_cache = size_t{8} << 20;

void append_word(std::string& table, uint64_t word) {
  table.append(reinterpret_cast<const char*>(&word), sizeof word);
}

template <class Items>
void append_items(std::string& table, const Items& items) {
  append_word(table, items.size());
  table.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof items[0]);
}

class TableReader {
 public:
  explicit TableReader(std::string_view image) : rest_(image) {}

  size_t left() const { return rest_.size(); }
  uint64_t word() { return take<std::vector<uint64_t>>(1)[0]; }
  template <class Items>
  Items items() {
    return take<Items>(word());
  }

 private:
  template <class Items>
  Items take(uint64_t count) {
    constexpr size_t size = sizeof(typename Items::value_type);
    if (count > rest_.size() / size) throw Damage("a save in memory ends inside its table");
    Items taken(count, 0);
    rest_.remove_prefix(rest_.copy(reinterpret_cast<char*>(taken.data()), count * size));
    return taken;
  }

  std::string_view rest_;
};

/// The length of text once it is a JSON string within the header.
size_t quoted_size(std::string_view text) {
  return text.size() +
         std::ranges::count_if(text, [](char letter) { return letter == '"' || letter == '\\'; });
}

void check_buffer(const Buffer& buffer, size_t size) {
  if (!buffer.strides.empty() && buffer.strides.size() != buffer.shape.size()) {
    refuse("{} needs one stride for each dimension, or none", buffer.name);
  }
  if (size > 0 && buffer.data == nullptr && !buffer.copy_to) refuse("{} has no data", buffer.name);
}

}  // namespace

void check_header_size(size_t size) {
  if (size <= largest_header) return;
  refuse(
      "the state's plain values take over the limit of 100 MB; keep long lists of numbers in "
      "arrays, and long text in bytes");
}

void check_names(std::span<const Buffer> buffers) {
  std::unordered_set<std::string_view> names{metadata_key};
  for (const auto& buffer : buffers) {
    if (!names.insert(buffer.name).second) refuse("two buffers are named {}", buffer.name);
  }
}

ImageLayout::ImageLayout(std::span<const Buffer> buffers, const Documents& documents) {
  // The agent writes the header later, so its size is bounded from above here.
  size_t header_size = 256 + quoted_size(documents.structure) + quoted_size(documents.per_rank);
  const size_t mentions = documents.pieces.empty() ? 1 : 2;
  table_.reserve(header_size + documents.pieces.size() + (128 * buffers.size()));
  for (const auto* text : {&documents.structure, &documents.per_rank, &documents.pieces}) {
    append_items(table_, *text);
  }
  append_word(table_, buffers.size());
  placed_.reserve(buffers.size());
  for (const auto& buffer : buffers) {
    const size_t size = byte_size(buffer.name, buffer.dtype, buffer.shape);
    check_buffer(buffer, size);
    placed_.push_back({&buffer, buffer.copy_to ? AxisOrder() : memory_order(buffer), size_, size});
    size_ += round_up(size, cache_line);
    append_items(table_, buffer.name);
    append_word(table_, static_cast<uint64_t>(buffer.dtype));
    append_items(table_, buffer.shape);
    append_items(table_, placed_.back().order);
    header_size += mentions * (buffer.name.size() + 80 + (12 * buffer.shape.size()));
  }
  check_header_size(header_size);
  table_.resize(round_up(table_.size(), cache_line));
  size_ += table_.size();
}

void ImageLayout::write(std::span<std::byte> destination, size_t mapped) const {
  std::memcpy(destination.data(), table_.data(), table_.size());
  const auto data = destination.subspan(table_.size(), size_ - table_.size());
  for (const auto& one : placed_) {
    if (one.buffer->copy_to && one.size > 0)
      one.buffer->copy_to(data.subspan(one.offset, one.size));
  }
  const bool streaming = data.size() > fits_in_cache;
  os::in_parallel(round_up(data.size(), piece_size) / piece_size, data.size(), [&](size_t piece) {
    const size_t start = piece * piece_size;
    const auto range = data.subspan(start, std::min(piece_size, data.size() - start));
    if (range.data() + range.size() > destination.data() + mapped) os::prefault(range);
    for_each_in_range(placed_, start, start + piece_size,
                      [&](const Placed& one, size_t offset, size_t size) {
                        if (one.buffer->copy_to) return;
                        const auto target = data.subspan(one.offset + offset, size);
                        if (one.order.empty())
                          return copy_piece(*one.buffer, offset, target, streaming);
                        copy_piece(with_axes_in(one.order, *one.buffer), offset, target, streaming);
                      });
  });
}

Table read_image_table(std::string_view image) {
  TableReader reader(image);
  Table table{
      {reader.items<std::string>(), reader.items<std::string>(), reader.items<std::string>()}};
  for (uint64_t count = reader.word(); count > 0; --count) {
    auto& [tensor, order, offset] = table.tensors.emplace_back();
    tensor.name = reader.items<std::string>();
    const uint64_t dtype = reader.word();
    if (dtype > static_cast<uint64_t>(DType::f64)) throw Damage("a save in memory is malformed");
    tensor.dtype = static_cast<DType>(dtype);
    tensor.shape = reader.items<std::vector<int64_t>>();
    tensor.size_in_bytes = byte_size(tensor.name, tensor.dtype, tensor.shape);
    order = reader.items<AxisOrder>();
  }
  size_t next = round_up(image.size() - reader.left(), cache_line);
  for (auto& [tensor, order, offset] : table.tensors) {
    if (next > image.size() || tensor.size_in_bytes > image.size() - next) {
      throw Damage("a save in memory ends inside its tensors");
    }
    offset = std::exchange(next, next + round_up(tensor.size_in_bytes, cache_line));
  }
  return table;
}

}  // namespace oarlock::checkpoint

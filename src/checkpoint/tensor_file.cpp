#include "checkpoint/tensor_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <unordered_set>

#include "checkpoint/checksum.hpp"
#include "checkpoint/copy.hpp"
#include "os/memory.hpp"
#include "wire/json.hpp"

namespace oarlock {
namespace {

struct DTypeFacts {
  std::string_view name;
  size_t size;
};

// In the order of DType.
constexpr auto dtype_facts = std::to_array<DTypeFacts>({{"BOOL", 1},
                                                        {"U8", 1},
                                                        {"I8", 1},
                                                        {"F8_E4M3", 1},
                                                        {"F8_E5M2", 1},
                                                        {"U16", 2},
                                                        {"I16", 2},
                                                        {"F16", 2},
                                                        {"BF16", 2},
                                                        {"U32", 4},
                                                        {"I32", 4},
                                                        {"F32", 4},
                                                        {"U64", 8},
                                                        {"I64", 8},
                                                        {"F64", 8}});

}  // namespace

size_t size_of(DType dtype) { return dtype_facts.at(static_cast<size_t>(dtype)).size; }

const Tensor& Checkpoint::at(const std::string& name) const {
  const auto found = std::ranges::find(tensors, name, &Tensor::name);
  if (found == tensors.end()) throw std::out_of_range("the checkpoint holds nothing named " + name);
  return *found;
}

}  // namespace oarlock

namespace oarlock::checkpoint {
namespace {

constexpr size_t largest_header = 100'000'000;
constexpr size_t cache_line = 64;
constexpr size_t fits_in_cache = size_t{8} << 20;
constexpr const char* metadata_key = "__metadata__";
constexpr const char* structure_key = "oarlock.structure";

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

size_t byte_size(const std::string& name, DType dtype, std::span<const int64_t> shape) {
  size_t size = size_of(dtype);
  for (const int64_t length : shape) {
    if (length < 0 || __builtin_mul_overflow(size, length, &size))
      refuse("{} has an impossible shape", name);
  }
  return size;
}

/// Calls visit(item, offset within it, size) for what lies in one piece of a run of items.
template <class Items, class Visit>
void for_each_in_piece(const Items& items, size_t piece, Visit visit) {
  const size_t start = piece * piece_size;
  const size_t end = start + piece_size;
  auto item = std::ranges::partition_point(
      items, [&](const auto& one) { return one.offset + one.size <= start; });
  for (; item != items.end() && item->offset < end; ++item) {
    const size_t from = std::max(start, item->offset);
    if (item->size > 0)
      visit(*item, from - item->offset, std::min(end, item->offset + item->size) - from);
  }
}

/// A tensor's place in memory, and where it comes from in the file.
struct Arrival {
  size_t offset;
  size_t size;
  uint64_t source;
};

Checkpoint read_header(int fd, uint64_t size, std::vector<Arrival>& arrivals) {
  uint64_t length = 0;
  os::read_exactly(fd, std::as_writable_bytes(std::span(&length, 1)), 0);
  if (length > largest_header || length + sizeof length > size)
    refuse("its header's length is wrong");
  std::string text(length, '\0');
  os::read_exactly(fd, std::as_writable_bytes(std::span(text)), sizeof length);
  const uint64_t data_start = sizeof length + length;
  const auto header = parse_json<nlohmann::json>(text);

  Checkpoint checkpoint;
  size_t offset = 0;
  uint64_t total = 0;
  for (const auto& [name, entry] : header.get_ref<const nlohmann::json::object_t&>()) {
    if (name == metadata_key) {
      checkpoint.structure = entry.value(structure_key, "");
      continue;
    }
    Tensor tensor{name, parse_dtype(entry.at("dtype").get<std::string>()),
                  entry.at("shape").get<std::vector<int64_t>>()};
    tensor.size_in_bytes = byte_size(name, tensor.dtype, tensor.shape);
    const auto [from, to] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
    total += tensor.size_in_bytes;
    if (from > to || to > size - data_start || to - from != tensor.size_in_bytes || total > size) {
      refuse("{} lies outside the file", name);
    }
    // Aligned as a framework's own allocation is, since some kernels round differently otherwise.
    arrivals.push_back({offset, tensor.size_in_bytes, data_start + from});
    offset += round_up(tensor.size_in_bytes, cache_line);
    checkpoint.tensors.push_back(std::move(tensor));
  }
  return checkpoint;
}

}  // namespace

std::string_view dtype_name(DType dtype) { return dtype_facts.at(static_cast<size_t>(dtype)).name; }

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(dtype_facts, name, &DTypeFacts::name);
  if (found == dtype_facts.end()) refuse("'{}' is not an element type", name);
  return static_cast<DType>(found - dtype_facts.begin());
}

TensorLayout::TensorLayout(std::span<const Buffer> buffers, const std::string& structure) {
  std::unordered_set<std::string_view> names{metadata_key};
  names.reserve(buffers.size());
  for (const auto& buffer : buffers) {
    if (!names.insert(buffer.name).second) refuse("two buffers are named {}", buffer.name);
    if (!buffer.strides.empty() && buffer.strides.size() != buffer.shape.size()) {
      refuse("{} needs one stride for each dimension, or none", buffer.name);
    }
    placed_.push_back({&buffer, 0, byte_size(buffer.name, buffer.dtype, buffer.shape)});
    if (placed_.back().size > 0 && buffer.data == nullptr && !buffer.copy_to)
      refuse("{} has no data", buffer.name);
  }
  // The format allows no gaps, so only this order keeps every element aligned.
  std::ranges::stable_sort(placed_, std::greater{},
                           [](const Placed& one) { return size_of(one.buffer->dtype); });

  header_.assign(sizeof(uint64_t), '\0');
  const auto out = std::back_inserter(header_);
  fmt::format_to(out, R"({{"{}":{{"{}":{}}})", metadata_key, structure_key, to_text(structure));
  for (auto& [buffer, offset, size] : placed_) {
    offset = std::exchange(size_, size_ + size);
    fmt::format_to(out, R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                   to_text(buffer->name), dtype_name(buffer->dtype), fmt::join(buffer->shape, ","),
                   offset, size_);
  }
  header_ += '}';
  header_.resize(round_up(header_.size(), cache_line), ' ');
  const uint64_t length = header_.size() - sizeof length;
  if (length > largest_header) {
    refuse(
        "the state's plain values take {}, over the limit of 100 MB; keep long lists of numbers in "
        "arrays",
        format_bytes(length));
  }
  std::memcpy(header_.data(), &length, sizeof length);
  size_ += header_.size();
}

void TensorLayout::write(std::span<std::byte> destination, size_t mapped) const {
  std::memcpy(destination.data(), header_.data(), header_.size());
  const auto data = destination.subspan(header_.size(), size_ - header_.size());
  os::in_parallel(round_up(data.size(), piece_size) / piece_size, data.size(), [&](size_t piece) {
    const auto rest = data.subspan(piece * piece_size);
    const auto range = rest.first(std::min(piece_size, rest.size()));
    if (range.data() + range.size() > destination.data() + mapped) os::prefault(range);
    for_each_in_piece(placed_, piece, [&](const Placed& one, size_t offset, size_t size) {
      if (one.buffer->copy_to) return;
      copy_piece(*one.buffer, offset, data.subspan(one.offset + offset, size),
                 data.size() > fits_in_cache);
    });
  });
  for (const auto& [buffer, offset, size] : placed_) {
    if (buffer->copy_to && size > 0) buffer->copy_to(data.subspan(offset, size));
  }
}

Checkpoint read_tensors(int fd, uint64_t size, const std::optional<std::string>& xxh3) {
  const auto verify = [&] {
    if (xxh3 && checksum_of_file(fd) != *xxh3) throw CheckpointError("its checksum does not match");
  };
  std::vector<Arrival> arrivals;
  Checkpoint checkpoint;
  try {
    checkpoint = read_header(fd, size, arrivals);
  } catch (const std::exception& error) {
    verify();
    throw CheckpointError(error.what());
  }
  const size_t total = arrivals.empty() ? 0 : arrivals.back().offset + arrivals.back().size;
  const auto memory = std::make_shared<os::Mapping>(os::Mapping::anonymous(total + 1));
  os::in_parallel(1 + (round_up(total, piece_size) / piece_size), total, [&](size_t item) {
    if (item == 0) return verify();
    for_each_in_piece(arrivals, item - 1, [&](const Arrival& one, size_t offset, size_t count) {
      os::read_exactly(fd, memory->bytes().subspan(one.offset + offset, count),
                       one.source + offset);
    });
  });
  for (size_t index = 0; index < arrivals.size(); ++index) {
    const auto bytes = memory->bytes().subspan(arrivals[index].offset, arrivals[index].size);
    // A program that keeps one tensor should not thereby keep the memory of all.
    checkpoint.tensors[index].data = {bytes.data(), [memory, bytes](std::byte*) {
                                        if (bytes.size() >= piece_size / 8)
                                          os::release_pages(bytes);
                                      }};
  }
  return checkpoint;
}

}  // namespace oarlock::checkpoint

#include "checkpoint/tensor_file.hpp"

#include <fcntl.h>
#include <fmt/compile.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <unordered_set>

#include "checkpoint/checksum.hpp"
#include "checkpoint/copy.hpp"
#include "os/files.hpp"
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
    if (length < 0 || __builtin_mul_overflow(size, length, &size)) {
      refuse("{} has an impossible shape", name);
    }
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
    if (item->size > 0) {
      visit(*item, from - item->offset, std::min(end, item->offset + item->size) - from);
    }
  }
}

/// A tensor's place in memory, and where it comes from in the file.
struct Arrival {
  Tensor tensor;
  size_t size;
  uint64_t source;
  size_t offset = 0;
};

struct Header {
  /// All that precedes the first tensor.
  std::string bytes;
  std::string structure;
  /// In the file's order, so that a disk is read from start to end.
  std::vector<Arrival> arrivals;
};

Header read_header(int fd, uint64_t size) {
  uint64_t length = 0;
  os::read_exactly(fd, std::as_writable_bytes(std::span(&length, 1)), 0);
  if (length > largest_header || length + sizeof length > size) {
    refuse("its header's length is wrong");
  }
  const uint64_t data_start = sizeof length + length;
  Header header{std::string(data_start, '\0')};
  os::read_exactly(fd, std::as_writable_bytes(std::span(header.bytes)), 0);
  const auto json =
      parse_json<nlohmann::json>(std::string_view(header.bytes).substr(sizeof length));

  for (const auto& [name, entry] : json.get_ref<const nlohmann::json::object_t&>()) {
    if (name == metadata_key) {
      header.structure = entry.value(structure_key, "");
      continue;
    }
    Tensor tensor{name, parse_dtype(entry.at("dtype").get<std::string>()),
                  entry.at("shape").get<std::vector<int64_t>>()};
    tensor.size_in_bytes = byte_size(name, tensor.dtype, tensor.shape);
    const auto [from, to] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
    if (from > to || to > size - data_start || to - from != tensor.size_in_bytes) {
      refuse("{} lies outside the file", name);
    }
    header.arrivals.push_back({std::move(tensor), to - from, data_start + from});
  }
  std::ranges::sort(header.arrivals, {},
                    [](const Arrival& one) { return std::pair(one.source, one.size); });
  uint64_t source = data_start;
  size_t offset = 0;
  for (auto& arrival : header.arrivals) {
    if (arrival.source != std::exchange(source, source + arrival.size)) {
      refuse("{} does not begin where the tensor before it ends", arrival.tensor.name);
    }
    // Aligned as a framework's own allocation is, since some kernels round differently otherwise.
    arrival.offset = std::exchange(offset, offset + round_up(arrival.size, cache_line));
  }
  if (source != size) refuse("it goes on after its last tensor");
  return header;
}

/// Returns the file's checksum if `from_disk`, taken from what was loaded so that it is read once.
std::string read_data(int fd, const Header& header, const os::Mapping& memory, bool from_disk) {
  const size_t total = memory.bytes().size();
  // The kernel reads ahead only for a descriptor that moves steadily, so each stripe has its own.
  const size_t pieces_a_stripe = from_disk ? std::clamp<size_t>(total / piece_size / 16, 1, 32) : 1;
  const size_t stripes =
      round_up(total, piece_size * pieces_a_stripe) / (piece_size * pieces_a_stripe);
  const auto for_each_in_stripe = [&](size_t stripe, const auto& visit) {
    for (size_t piece = 0; piece < pieces_a_stripe; ++piece)
      for_each_in_piece(header.arrivals, (stripe * pieces_a_stripe) + piece, visit);
  };
  RunningChecksum sum;
  sum.add(header.bytes);
  std::vector<std::atomic<bool>> arrived(stripes);
  std::mutex summing;
  size_t summed = 0;
  const auto sum_what_has_arrived = [&] {
    const std::unique_lock lock(summing, std::try_to_lock);
    for (; lock && summed < stripes && arrived[summed]; ++summed) {
      for_each_in_stripe(summed, [&](const Arrival& one, size_t offset, size_t count) {
        sum.add(memory.text().substr(one.offset + offset, count));
      });
    }
  };
  os::in_parallel(stripes, total, [&](size_t stripe) {
    const os::Fd own =
        from_disk ? os::open_file(fmt::format("/proc/self/fd/{}", fd), O_RDONLY) : os::Fd();
    if (own) posix_fadvise(own.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
    for_each_in_stripe(stripe, [&](const Arrival& one, size_t offset, size_t count) {
      os::read_exactly(own ? own.get() : fd, memory.bytes().subspan(one.offset + offset, count),
                       one.source + offset);
    });
    arrived[stripe] = from_disk;
    sum_what_has_arrived();
  });
  sum_what_has_arrived();
  return sum.result();
}

}  // namespace

std::string_view dtype_name(DType dtype) { return dtype_facts.at(static_cast<size_t>(dtype)).name; }

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(dtype_facts, name, &DTypeFacts::name);
  if (found == dtype_facts.end()) refuse("'{}' is not an element type", name);
  return static_cast<DType>(found - dtype_facts.begin());
}

void append_quoted(std::string& json, std::string_view text) {
  const size_t start = json.size();
  json.resize(start + (2 * text.size()) + 2);
  char* next = json.data() + start;
  bool is_printable = true;
  *next++ = '"';
  for (const char letter : text) {
    is_printable &= letter >= ' ' && letter <= '~';
    if (letter == '"' || letter == '\\') *next++ = '\\';
    *next++ = letter;
  }
  *next++ = '"';
  json.resize(is_printable ? next - json.data() : start);
  if (!is_printable) json += to_text(std::string(text));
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
    if (placed_.back().size > 0 && buffer.data == nullptr && !buffer.copy_to) {
      refuse("{} has no data", buffer.name);
    }
  }
  // The format allows no gaps, so only this order keeps every element aligned.
  std::ranges::stable_sort(placed_, std::greater{},
                           [](const Placed& one) { return size_of(one.buffer->dtype); });

  header_.assign(sizeof(uint64_t), '\0');
  header_ += fmt::format(R"({{"{}":{{"{}":)", metadata_key, structure_key);
  append_quoted(header_, structure);
  header_ += '}';
  fmt::memory_buffer entry;
  for (auto& [buffer, offset, size] : placed_) {
    offset = std::exchange(size_, size_ + size);
    entry.clear();
    fmt::format_to(fmt::appender(entry),
                   FMT_COMPILE(R"(:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})"),
                   dtype_name(buffer->dtype), fmt::join(buffer->shape, ","), offset, size_);
    header_ += ',';
    append_quoted(header_, buffer->name);
    header_.append(entry.data(), entry.size());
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
  constexpr const char* mismatch = "its checksum does not match";
  Header header;
  try {
    header = read_header(fd, size);
  } catch (const std::exception& error) {
    throw CheckpointError(xxh3 && checksum_of_file(fd) != *xxh3 ? mismatch : error.what());
  }
  auto& arrivals = header.arrivals;
  const size_t total = arrivals.empty() ? 0 : arrivals.back().offset + arrivals.back().size;
  const auto memory = std::make_shared<os::Mapping>(os::Mapping::anonymous(total + 1));
  const std::string found = read_data(fd, header, *memory, xxh3.has_value());
  if (xxh3 && found != *xxh3) throw CheckpointError(mismatch);

  Checkpoint checkpoint{.structure = std::move(header.structure)};
  for (auto& arrival : arrivals) {
    const auto bytes = memory->bytes().subspan(arrival.offset, arrival.size);
    // A program that keeps one tensor should not thereby keep the memory of all.
    arrival.tensor.data = {bytes.data(), [memory, bytes](std::byte*) {
                             if (bytes.size() >= piece_size / 8) os::release_pages(bytes);
                           }};
    checkpoint.tensors.push_back(std::move(arrival.tensor));
  }
  return checkpoint;
}

}  // namespace oarlock::checkpoint

#include "checkpoint/format/tensor_file.hpp"

#include <fmt/compile.h>
#include <fmt/ranges.h>

#include <array>
#include <cstring>
#include <future>

#include "checkpoint/format/checksum.hpp"
#include "checkpoint/format/dtype.hpp"
#include "checkpoint/format/image.hpp"
#include "checkpoint/format/manifest.hpp"
#include "checkpoint/format/pieces.hpp"
#include "os/memory.hpp"
#include "wire/json.hpp"

namespace oarlock::checkpoint {
namespace {

constexpr const char* structure_key = "oarlock.structure";
constexpr const char* per_rank_key = "oarlock.per_rank";
constexpr size_t run_size = size_t{4} << 20;

/// A stretch of the file, and the memory that it comes from.
struct Stretch {
  Buffer source;
  size_t offset;
  size_t size;
};

/// What PyTorch's HuggingFaceStorageReader needs to put pieces together. It must name every tensor.
std::string sharding_info(const Table& table, const std::vector<Piece>& pieces) {
  std::unordered_map<std::string_view, const Piece*> by_name;
  for (const auto& piece : pieces) {
    if (piece.name) by_name.emplace(*piece.name, &piece);
  }
  std::string json = "{";
  for (const auto& [tensor, order, offset] : table.tensors) {
    const auto piece = by_name.find(tensor.name);
    if (json.size() > 1) json += ',';
    append_quoted(json, tensor.name);
    json += fmt::format(
        R"(:{{"saved_offsets":{}}})",
        piece != by_name.end() ? piece->second->at : std::vector<int64_t>(tensor.shape.size()));
  }
  return json + '}';
}

std::string format_header(const Table& table, const std::vector<Piece>& pieces) {
  const Documents& documents = table.documents;
  std::string header(sizeof(uint64_t), '\0');
  header += fmt::format(R"({{"{}":{{"{}":)", metadata_key, structure_key);
  append_quoted(header, documents.structure);
  if (!documents.pieces.empty()) {
    header += fmt::format(R"(,"{}":)", per_rank_key);
    append_quoted(header, documents.per_rank);
    header += R"(,"DCP_SHARDING_INFO":)";
    append_quoted(header, sharding_info(table, pieces));
  }
  header += '}';
  size_t end = 0;
  for (const auto& [tensor, order, offset] : table.tensors) {
    const size_t start = std::exchange(end, end + tensor.size_in_bytes);
    header += ',';
    append_quoted(header, tensor.name);
    fmt::format_to(std::back_inserter(header),
                   FMT_COMPILE(R"(:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})"),
                   dtype_name(tensor.dtype), fmt::join(tensor.shape, ","), start, end);
  }
  header += '}';
  header.resize(round_up(header.size(), cache_line), ' ');
  const uint64_t length = header.size() - sizeof length;
  check_header_size(length);
  std::memcpy(header.data(), &length, sizeof length);
  return header;
}

std::string index_of(const Table& table, std::vector<Piece> pieces,
                     const std::vector<std::string>& sums) {
  std::unordered_map<std::string_view, size_t> places;
  for (const auto& stored : table.tensors) places.emplace(stored.tensor.name, places.size());
  for (auto& piece : pieces) {
    if (!piece.name) continue;
    const size_t place = places.at(*piece.name);
    piece.shape = table.tensors[place].tensor.shape;
    piece.xxh3 = sums[place + 1];
  }
  const std::string& structure = table.documents.structure;
  return format_part_index({structure.empty() ? "" : checksum(structure),
                            sums[0],
                            {sums.begin() + 1, sums.end()},
                            std::move(pieces)});
}

/// Gives the sink one run while the next is made, and returns the checksum of all. If `sums` is not
/// empty, it gets that of each stretch that has any bytes.
std::string send_stretches(const std::vector<Stretch>& stretches, const Sink& sink,
                           std::vector<std::string>& sums) {
  const size_t total = stretches.back().offset + stretches.back().size;
  const auto runs = os::Mapping::anonymous(std::min(total, 2 * run_size));
  RunningChecksum all;
  std::optional<RunningChecksum> current;
  std::future<void> sent;
  for (size_t start = 0; start < total; start += run_size) {
    const auto run =
        runs.bytes().subspan(start % (2 * run_size), std::min(run_size, total - start));
    const std::string_view text(reinterpret_cast<const char*>(run.data()), run.size());
    for_each_in_range(stretches, start, start + run.size(),
                      [&](const Stretch& one, size_t offset, size_t size) {
                        const size_t place = one.offset + offset - start;
                        copy_piece(one.source, offset, run.subspan(place, size), false);
                        if (sums.empty()) return;
                        if (offset == 0) current.emplace();
                        current->add(text.substr(place, size));
                        if (offset + size == one.size)
                          sums[&one - stretches.data()] = current->result();
                      });
    all.add(text);
    if (sent.valid()) sent.get();
    // With both policies, it runs on this thread if no other can be had.
    const bool is_last = start + run.size() == total;
    sent = std::async(is_last ? std::launch::deferred : std::launch::async | std::launch::deferred,
                      sink, text);
  }
  sent.get();
  return all.result();
}

Table parse_header(std::string_view text, uint64_t data_start, uint64_t size) {
  Table table;
  const auto json = parse_json<nlohmann::json>(text);
  for (const auto& [name, entry] : json.get_ref<const nlohmann::json::object_t&>()) {
    if (name == metadata_key) {
      table.documents = {entry.value(structure_key, ""), entry.value(per_rank_key, "")};
      continue;
    }
    Tensor tensor{name, parse_dtype(entry.at("dtype").get<std::string>()),
                  entry.at("shape").get<std::vector<int64_t>>()};
    tensor.size_in_bytes = byte_size(name, tensor.dtype, tensor.shape);
    const auto [from, to] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
    if (from > to || to > size - data_start || to - from != tensor.size_in_bytes) {
      refuse("{} lies outside the file", name);
    }
    table.tensors.push_back({std::move(tensor), {}, data_start + from});
  }
  std::ranges::sort(table.tensors, {}, [](const StoredTensor& one) {
    return std::pair(one.offset, one.tensor.size_in_bytes);
  });
  uint64_t next = data_start;
  for (const auto& [tensor, order, offset] : table.tensors) {
    if (offset != std::exchange(next, next + tensor.size_in_bytes)) {
      refuse("{} does not begin where the tensor before it ends", tensor.name);
    }
  }
  if (next != size) refuse("it goes on after its last tensor");
  return table;
}

}  // namespace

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

WrittenPart write_tensor_file(std::string_view image, const std::string& name, const Sink& sink) {
  Table table = read_image_table(image);
  // The format allows no gaps, so only this order keeps every element aligned.
  std::ranges::stable_sort(table.tensors, std::greater{},
                           [](const StoredTensor& one) { return size_of(one.tensor.dtype); });
  const bool is_indexed = !table.documents.pieces.empty();
  auto pieces = is_indexed ? parse_pieces(table.documents.pieces) : std::vector<Piece>();
  const std::string header = format_header(table, pieces);

  std::vector<Stretch> stretches{{buffer("", header), 0, header.size()}};
  size_t size = header.size();
  for (const auto& [tensor, order, offset] : table.tensors) {
    stretches.push_back({packed_view(tensor.dtype, tensor.shape, order, image.data() + offset),
                         std::exchange(size, size + tensor.size_in_bytes), tensor.size_in_bytes});
  }
  std::vector<std::string> sums(is_indexed ? stretches.size() : 0, checksum(""));
  const FileEntry file{name, size, send_stretches(stretches, sink, sums)};
  return {{file}, is_indexed ? index_of(table, std::move(pieces), sums) : ""};
}

FileHeader read_header(int fd, uint64_t size) {
  uint64_t length = 0;
  if (size >= sizeof length) os::read_exactly(fd, std::as_writable_bytes(std::span(&length, 1)), 0);
  if (length > largest_header || length + sizeof length > size) {
    throw Damage("its header's length is wrong");
  }
  FileHeader header{.bytes = std::string(sizeof length + length, '\0')};
  os::read_exactly(fd, std::as_writable_bytes(std::span(header.bytes)), 0);
  try {
    header.table = parse_header(std::string_view(header.bytes).substr(sizeof length),
                                header.bytes.size(), size);
  } catch (const std::exception& error) {
    throw Damage(error.what());
  }
  return header;
}

}  // namespace oarlock::checkpoint

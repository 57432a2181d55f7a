#include "checkpoint/format/part.hpp"

#include <fcntl.h>

#include <atomic>
#include <cstring>
#include <mutex>

#include "checkpoint/format/checksum.hpp"
#include "checkpoint/format/image.hpp"
#include "checkpoint/format/manifest.hpp"
#include "checkpoint/format/tensor_file.hpp"
#include "os/memory.hpp"

namespace oarlock::checkpoint {
namespace {

constexpr const char* mismatch = "its checksum does not match";
// Programs keep counters and generators' states for good, and those should not keep an image.
constexpr size_t largest_copied = size_t{16} << 10;

/// A tensor's place in memory, and where it comes from in the file.
struct Arrival {
  size_t offset;
  size_t size;
  uint64_t source;
};

void point_into(const std::shared_ptr<os::Mapping>& memory, size_t offset, Tensor& tensor) {
  const auto bytes = memory->bytes().subspan(offset, tensor.size_in_bytes);
  // A program that keeps one tensor should not thereby keep the private memory of all.
  tensor.data = {bytes.data(), [memory, bytes](std::byte*) {
                   if (bytes.size() >= piece_size / 8) os::release_pages(bytes);
                 }};
}

/// Returns the file's checksum, taken from what was loaded so that the file is read once.
std::string read_data(int fd, std::string_view header, const std::vector<Arrival>& arrivals,
                      const os::Mapping& memory) {
  const size_t total = memory.bytes().size();
  // The kernel reads ahead only for a descriptor that moves steadily, so each stripe has its own.
  const size_t stripe_size = piece_size * std::clamp<size_t>(total / piece_size / 16, 1, 32);
  const size_t stripes = round_up(total, stripe_size) / stripe_size;
  const auto for_each_in_stripe = [&](size_t stripe, const auto& visit) {
    for_each_in_range(arrivals, stripe * stripe_size, (stripe + 1) * stripe_size, visit);
  };
  RunningChecksum sum;
  sum.add(header);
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
    const os::Fd own = os::reopen(fd, O_RDONLY);
    posix_fadvise(own.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
    for_each_in_stripe(stripe, [&](const Arrival& one, size_t offset, size_t count) {
      os::read_exactly(own.get(), memory.bytes().subspan(one.offset + offset, count),
                       one.source + offset);
    });
    arrived[stripe] = true;
    sum_what_has_arrived();
  });
  sum_what_has_arrived();
  return sum.result();
}

}  // namespace

void allocate(Tensor& tensor) {
  if (tensor.size_in_bytes >= piece_size) {
    return point_into(std::make_shared<os::Mapping>(os::Mapping::anonymous(tensor.size_in_bytes)),
                      0, tensor);
  }
  constexpr std::align_val_t alignment{cache_line};
  tensor.data = {static_cast<std::byte*>(operator new(tensor.size_in_bytes, alignment)),
                 [](std::byte* bytes) { operator delete(bytes, alignment); }};
}

Part::Part(Table table) : table_(std::move(table)) {
  places_.reserve(table_.tensors.size());
  for (size_t place = 0; place < table_.tensors.size(); ++place) {
    places_.emplace(table_.tensors[place].tensor.name, place);
  }
}

Part Part::map_image(int fd, uint64_t size) {
  const auto memory = std::make_shared<os::Mapping>(os::Mapping::copy_on_write(fd, size));
  Part part(read_image_table(memory->text()));
  for (auto& [tensor, order, offset] : part.table_.tensors) {
    if (tensor.size_in_bytes > largest_copied) {
      point_into(memory, offset, tensor);
    } else {
      allocate(tensor);
      std::memcpy(tensor.data.get(), memory->bytes().data() + offset, tensor.size_in_bytes);
    }
  }
  return part;
}

Part Part::read_file(int fd, uint64_t size, const std::string& xxh3) {
  FileHeader header;
  try {
    header = read_header(fd, size);
  } catch (const Damage&) {
    if (checksum_of_file(fd) != xxh3) throw Damage(mismatch);
    throw;
  }
  Part part(std::move(header.table));
  std::vector<Arrival> arrivals;
  size_t total = 0;
  for (const auto& [tensor, order, source] : part.table_.tensors) {
    arrivals.push_back({total, tensor.size_in_bytes, source});
    total += round_up(tensor.size_in_bytes, cache_line);
  }
  const auto memory = std::make_shared<os::Mapping>(os::Mapping::anonymous(total + 1));
  if (read_data(fd, header.bytes, arrivals, *memory) != xxh3) throw Damage(mismatch);
  for (size_t place = 0; place < arrivals.size(); ++place) {
    point_into(memory, arrivals[place].offset, part.table_.tensors[place].tensor);
  }
  return part;
}

Part Part::open_file(os::Fd file, uint64_t size, const PartIndex& index) {
  FileHeader header = read_header(file.get(), size);
  if (checksum(header.bytes) != index.header_xxh3 ||
      header.table.tensors.size() != index.tensors_xxh3.size()) {
    throw Damage(mismatch);
  }
  Part part(std::move(header.table));
  part.file_ = std::move(file);
  part.checksums_ = index.tensors_xxh3;
  return part;
}

size_t Part::place_of(std::string_view name) const {
  const auto found = places_.find(name);
  if (found == places_.end()) throw Damage("its structure names a tensor that it lacks");
  return found->second;
}

const Tensor& Part::describe(std::string_view name) const {
  return table_.tensors[place_of(name)].tensor;
}

void Part::read_tensor(size_t place, std::span<std::byte> destination) const {
  // Small enough to stay in the cache between the read and the hash.
  constexpr size_t block = size_t{512} << 10;
  RunningChecksum sum;
  for (size_t done = 0; done < destination.size(); done += block) {
    const auto run = destination.subspan(done, std::min(block, destination.size() - done));
    os::read_exactly(file_.get(), run, table_.tensors[place].offset + done);
    sum.add({reinterpret_cast<const char*>(run.data()), run.size()});
  }
  if (sum.result() != checksums_[place]) {
    throw Damage(
        fmt::format("the checksum of '{}' does not match", table_.tensors[place].tensor.name));
  }
}

const Tensor& Part::load(std::string_view name, const AxisOrder& order) {
  const size_t place = place_of(name);
  auto& [tensor, present_order, offset] = table_.tensors[place];
  if (!tensor.data) {
    Tensor read = tensor;
    allocate(read);
    read_tensor(place, {read.data.get(), read.size_in_bytes});
    tensor.data = std::move(read.data);
  }
  if (order == present_order) return tensor;
  // Checks the order.
  packed_view(tensor.dtype, tensor.shape, order, nullptr);
  const std::span bytes(tensor.data.get(), tensor.size_in_bytes);
  scratch_.assign(bytes.begin(), bytes.end());
  copy_whole(
      with_axes_in(order, packed_view(tensor.dtype, tensor.shape, present_order, scratch_.data())),
      bytes);
  present_order = order;
  return tensor;
}

void Part::copy_overlap(std::string_view name, const Box& held, const Box& wanted,
                        std::byte* destination) const {
  const size_t place = place_of(name);
  const auto& [tensor, order, offset] = table_.tensors[place];
  if (tensor.shape != held.shape) throw Damage("a piece has another shape than its index says");
  const auto shared = overlap(held, wanted);
  if (!shared) return;
  const size_t element_size = size_of(tensor.dtype);
  if (tensor.data && order.empty()) {
    return copy_box(*shared, element_size, tensor.data.get(), held, destination, wanted);
  }
  const auto write_row_major = [&](std::byte* to) {
    const std::span bytes(to, tensor.size_in_bytes);
    if (!tensor.data) return read_tensor(place, bytes);
    copy_whole(packed_view(tensor.dtype, tensor.shape, order, tensor.data.get()), bytes);
  };
  if (const auto start = shared == held ? unbroken_offset(held, wanted) : std::nullopt) {
    return write_row_major(destination + (*start * element_size));
  }
  Tensor whole{.size_in_bytes = tensor.size_in_bytes};
  allocate(whole);
  write_row_major(whole.data.get());
  copy_box(*shared, element_size, whole.data.get(), held, destination, wanted);
}

}  // namespace oarlock::checkpoint

#include "wire/frame.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace oarlock::wire {
namespace {

static_assert(std::endian::native == std::endian::little);
using Lengths = std::array<uint32_t, 2>;

void check_size(size_t size) {
  if (size <= max_frame_size) return;
  throw std::length_error("a message of " + std::to_string(size) +
                          " bytes is over the limit of 64 MiB");
}

}  // namespace

std::string pack(std::string_view header, std::string_view payload) {
  check_size(header.size() + payload.size());
  const Lengths lengths{static_cast<uint32_t>(header.size()),
                        static_cast<uint32_t>(payload.size())};
  std::string bytes;
  bytes.reserve(sizeof lengths + header.size() + payload.size());
  bytes.append(reinterpret_cast<const char*>(&lengths), sizeof lengths)
      .append(header)
      .append(payload);
  return bytes;
}

void FrameReader::add(std::string_view bytes) {
  bytes_.erase(0, std::exchange(consumed_, 0));
  bytes_.append(bytes);
}

std::optional<Frame> FrameReader::next() {
  Lengths lengths{};
  if (bytes_.size() - consumed_ < sizeof lengths) return std::nullopt;
  std::memcpy(&lengths, &bytes_[consumed_], sizeof lengths);
  const size_t size = size_t{lengths[0]} + lengths[1];
  check_size(size);
  const size_t start = consumed_ + sizeof lengths;
  if (bytes_.size() - start < size) return std::nullopt;
  consumed_ = start + size;
  return Frame{bytes_.substr(start, lengths[0]), bytes_.substr(start + lengths[0], lengths[1])};
}

}  // namespace oarlock::wire

#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "os/fd.hpp"

namespace oarlock::wire {

constexpr size_t max_frame_size = size_t{64} << 20;

/// On a stream: the lengths of the two parts as little-endian 32-bit numbers, then the parts.
struct Frame {
  /// A JSON object whose "type" names the message.
  std::string header;
  std::string payload;
};

std::string pack(std::string_view header, std::string_view payload);

/// Cuts a stream into frames.
class FrameReader {
 public:
  void add(std::string_view bytes);
  /// Throws if the stream announces a frame over the limit.
  std::optional<Frame> next();

 private:
  std::string bytes_;
  size_t consumed_ = 0;
};

/// `Messages` is one of the variants that wire/ lists. Decoding throws on anything else.
template <class Messages>
std::string encode(const Messages& message);
template <class Messages>
Messages decode(std::string_view header);

}  // namespace oarlock::wire

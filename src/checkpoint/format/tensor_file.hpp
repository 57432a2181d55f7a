#pragma once

#include "checkpoint/format/contents.hpp"
#include "model/checkpoint.hpp"

// The safetensors format.
namespace oarlock::checkpoint {

/// Takes a file's bytes, a run at a time and in order.
using Sink = std::function<void(std::string_view)>;

/// Appends a JSON string. A header is written as text, since building a tree first would take as
/// long as copying thousands of small tensors.
void append_quoted(std::string& json, std::string_view text);

/// Makes an image into a file of this name, with its tensors in row-major order. Every run but the
/// last is whole pages. The sink may be called on another thread, but never twice at once.
WrittenPart write_tensor_file(std::string_view image, const std::string& name, const Sink& sink);

struct FileHeader {
  Table table;
  /// All that precedes the first tensor.
  std::string bytes;
};

/// Throws Damage if the file, of `size` bytes, is malformed.
FileHeader read_header(int fd, uint64_t size);

}  // namespace oarlock::checkpoint

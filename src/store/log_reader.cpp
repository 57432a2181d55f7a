#include "store/log_reader.hpp"

#include <fcntl.h>

#include <algorithm>

#include "os/memory.hpp"

namespace oarlock::store {
namespace {

std::string read_block(const os::Fd& file, uint64_t from, uint64_t to) {
  std::string block(to - from, '\0');
  os::read_exactly(file.get(), std::as_writable_bytes(std::span(block)), from);
  return block;
}

constexpr uint64_t log_block = 65536;

}  // namespace

uint64_t start_of_tail(const fs::path& log, int64_t& lines) {
  const os::Fd file = os::open_file(log, O_RDONLY);
  const uint64_t size = os::file_size(file.get());
  if (lines == 0 || size == 0) return size;
  // The last byte belongs to the last line, whether or not it ends it.
  for (uint64_t end = size - 1; end > 0;) {
    const uint64_t start = end - std::min(end, log_block);
    const std::string block = read_block(file, start, end);
    for (size_t at = block.size(); at-- > 0;) {
      if (block[at] == '\n' && --lines == 0) return start + at + 1;
    }
    end = start;
  }
  --lines;
  return 0;
}

uint64_t read_log(const fs::path& log, uint64_t offset, bool whole_lines,
                  const std::function<void(std::string_view)>& visit) {
  if (fs::file_size(log) <= offset) return offset;
  const os::Fd file = os::open_file(log, O_RDONLY);
  for (const uint64_t size = os::file_size(file.get()); offset < size;) {
    std::string block = read_block(file, offset, std::min(size, offset + log_block));
    const bool stops_short =
        whole_lines && offset + block.size() == size && block.find('\n') != block.npos;
    if (stops_short) block.resize(block.rfind('\n') + 1);
    visit(block);
    offset += block.size();
    if (stops_short) break;
  }
  return offset;
}

}  // namespace oarlock::store

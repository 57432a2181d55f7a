#include "os/flush.hpp"

#include <fcntl.h>

#include "os/threads.hpp"

namespace oarlock::os {

void sync_all(std::span<const fs::path> paths) {
  // syncfs is quicker still, but would wait for every other writer, and FUSE ignores it.
  constexpr size_t most_at_once = 32;
  share_among_threads(paths.size(), most_at_once, [&](size_t index) { sync(paths[index]); });
}

void start_writing_back(int fd) { sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); }

}  // namespace oarlock::os

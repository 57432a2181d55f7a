#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock::checkpoint {

/// XXH3's 64 bits in hexadecimal, as `xxhsum -H3` prints them.
std::string checksum(std::string_view bytes);
/// The same for an open file, from its start.
std::string checksum_of_file(int fd);
/// Stands for the contents of the files, in their order. It is taken on several threads, and is
/// not the checksum of their bytes.
std::string digest_of_files(const std::vector<std::filesystem::path>& files);

/// The same for bytes that come a piece at a time.
class RunningChecksum {
 public:
  RunningChecksum();
  RunningChecksum(const RunningChecksum&) = delete;
  RunningChecksum& operator=(const RunningChecksum&) = delete;
  ~RunningChecksum();

  void add(std::string_view bytes);
  std::string result() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace oarlock::checkpoint

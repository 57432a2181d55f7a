#include "os/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

namespace oarlock::os {
namespace {

struct flock whole_file_lock(short type = F_WRLCK) {
  struct flock lock{};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  return lock;
}

}  // namespace

Fd open_file(const fs::path& path, int flags) {
  const int fd = retry([&] { return open(path.c_str(), flags | O_CLOEXEC, 0666); });
  if (fd < 0) throw_errno("cannot open " + path.string());
  return Fd(fd);
}

Fd reopen(int fd, int flags) { return open_file("/proc/self/fd/" + std::to_string(fd), flags); }

Fd open_log(const fs::path& path) {
  fs::create_directories(path.parent_path());
  return open_file(path, O_WRONLY | O_CREAT | O_APPEND);
}

uint64_t file_size(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) throw_errno("fstat");
  return status.st_size;
}

std::vector<int> open_descriptors() {
  std::vector<int> numbers;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  return numbers;
}

std::string read_file(const fs::path& path, size_t most) {
  const Fd file = open_file(path, O_RDONLY);
  try {
    return read_to_end(file.get(), most);
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "cannot read " + path.string());
  }
}

std::optional<std::string> try_read_file(const fs::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  try {
    return read_to_end(file.get());
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

void replace_file(const fs::path& path, std::string_view contents, Durability durability) {
  const fs::path draft = path.string() + ".new";
  try {
    write_all(open_file(draft, O_WRONLY | O_CREAT | O_TRUNC).get(), contents);
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "cannot write " + path.string());
  }
  if (durability == Durability::synced) sync(draft);
  fs::rename(draft, path);
  if (durability == Durability::synced) sync(path.parent_path());
}

void sync(const fs::path& path) { sync(open_file(path, O_RDONLY).get(), path); }

void sync(int fd, const fs::path& path) {
  if (fsync(fd) != 0) throw_errno("cannot flush " + path.string());
}

Fd wait_for_lock(const fs::path& path) {
  Fd file = open_file(path, O_RDWR | O_CREAT);
  auto lock = whole_file_lock();
  if (retry([&] { return fcntl(file.get(), F_OFD_SETLKW, &lock); }) != 0) {
    throw_errno("cannot lock " + path.string());
  }
  return file;
}

std::optional<Fd> try_lock(const fs::path& path) {
  Fd file = open_file(path, O_RDWR | O_CREAT);
  auto lock = whole_file_lock();
  while (fcntl(file.get(), F_OFD_SETLK, &lock) != 0) {
    if (errno != EAGAIN && errno != EACCES) throw_errno("cannot lock " + path.string());
    // Otherwise it was only a waiter, which holds a read lock for an instant.
    if (is_locked(path)) return std::nullopt;
  }
  return file;
}

bool is_locked(const fs::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  auto lock = whole_file_lock(F_RDLCK);
  return file && fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void wait_until_unlocked(const fs::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  auto lock = whole_file_lock(F_RDLCK);
  if (file && retry([&] { return fcntl(file.get(), F_OFD_SETLKW, &lock); }) != 0) {
    throw_errno("cannot wait for " + path.string());
  }
}

void mark_in_use(int fd) {
  retry([&] { return flock(fd, LOCK_SH); });
}

bool claim_unless_in_use(int fd) {
  return flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool is_contained(const std::string& name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == name.npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

std::string random_hex(size_t digits) {
  std::string text(digits, '\0');
  if (retry([&] { return getrandom(text.data(), digits, 0); }) < 0) throw_errno("getrandom");
  for (char& digit : text) digit = "0123456789abcdef"[digit & 15];
  return text;
}

}  // namespace oarlock::os

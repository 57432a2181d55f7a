#include "os/fd.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <system_error>

namespace oarlock::os {

void throw_errno(const std::string& action) {
  throw std::system_error(errno, std::generic_category(), action);
}

Fd Fd::checked(int fd, const std::string& action) {
  if (fd < 0) throw_errno(action);
  return Fd(fd);
}

Fd Fd::inherited(int fd) {
  if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0) throw_errno("cannot use an inherited descriptor");
  return Fd(fd);
}

Fd Fd::duplicate(int fd) {
  return checked(fcntl(fd, F_DUPFD_CLOEXEC, 0), "cannot duplicate a descriptor");
}

void Fd::reset(int fd) {
  if (fd_ >= 0) close(fd_);
  fd_ = fd;
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

void wait_until_ready(int fd, short events) {
  pollfd entry{fd, events, 0};
  retry([&] { return poll(&entry, 1, -1); });
}

void write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto written = retry([&] { return write(fd, bytes.data(), bytes.size()); });
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      wait_until_ready(fd, POLLOUT);
    } else {
      throw_errno("cannot write");
    }
  }
}

std::string read_to_end(int fd, size_t most) {
  std::string text;
  std::array<char, 16384> block;
  while (const auto count = retry([&] { return read(fd, block.data(), block.size()); })) {
    if (count < 0) throw_errno("cannot read");
    text.append(block.data(), count);
    if (text.size() > most) throw std::system_error(EFBIG, std::generic_category(), "cannot read");
  }
  return text;
}

}  // namespace oarlock::os

#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

namespace oarlock::os {

/// Throws std::system_error for the current errno. `action` reads "cannot open x".
[[noreturn]] void throw_errno(const std::string& action);

/// Repeats a system call that a signal interrupted.
template <class Call>
auto retry(Call call) {
  auto result = call();
  while (result == -1 && errno == EINTR) result = call();
  return result;
}

/// Owns a descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  Fd(const Fd&) = delete;
  Fd& operator=(const Fd&) = delete;
  ~Fd() { reset(); }

  /// Takes the result of a call that returns a descriptor, and throws if it failed.
  static Fd checked(int fd, const std::string& action);
  /// Takes a descriptor that came through exec, and keeps it from going any further.
  static Fd inherited(int fd);
  static Fd duplicate(int fd);

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1);

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd read;
  Fd write;
};

Pipe make_pipe();

/// Waits until poll() would report one of `events`.
void wait_until_ready(int fd, short events);

/// Writes everything, even to a descriptor that somebody made non-blocking.
void write_all(int fd, std::string_view bytes);
/// Throws if there are more than `most` bytes.
std::string read_to_end(int fd, size_t most = std::string::npos);

}  // namespace oarlock::os

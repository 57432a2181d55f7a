#include "link/secret.hpp"

#include <fcntl.h>

#include <cstring>
#include <system_error>

#include "os/files.hpp"

namespace oarlock::link {
namespace {

// Anyone who records a handshake can try guesses against it at leisure.
constexpr size_t shortest_secret = 16;
constexpr size_t longest_secret = 65536;

std::string read_secret(const ClusterSpec& cluster) {
  std::string text;
  if (char* variable = std::getenv("OARLOCK_SECRET")) {
    text = variable;
    std::memset(variable, 0, text.size());
    unsetenv("OARLOCK_SECRET");
  }
  if (!cluster.secret_file.empty()) {
    try {
      text = os::read_file(cluster.secret_file, longest_secret);
    } catch (const std::system_error& error) {
      refuse("--secret-file: {}", error.what());
    }
  }
  const std::string secret(trimmed(without_byte_order_mark(text)));
  if (secret.size() < shortest_secret) {
    refuse(
        "a job on several hosts needs the same secret, of at least {} characters, on each; make "
        "one with `openssl rand -hex 32` and "
        "pass it in OARLOCK_SECRET or --secret-file",
        shortest_secret);
  }
  return secret;
}

}  // namespace

const std::string& shared_secret(const ClusterSpec& cluster) {
  static const std::string secret = read_secret(cluster);
  return secret;
}

}  // namespace oarlock::link

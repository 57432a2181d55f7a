#pragma once

#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <stop_token>
#include <string>

#include "os/fd.hpp"

struct ssl_st;

namespace oarlock::link {

/// The peer is there, but does not share the secret or does not speak TLS 1.3.
class HandshakeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// TLS 1.3 with a pre-shared key, the SHA-256 of the secret, on a non-blocking socket.
class TlsSession {
 public:
  /// The client's identity, "oarlock/VERSION/PURPOSE", travels in the clear. A server has none.
  TlsSession(os::Fd socket, const std::string& secret, const std::optional<std::string>& identity);
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  ~TlsSession();

  /// Returns the poll() event that it waits for, or zero once it is done.
  short handshake();
  /// As os::send_some and os::receive_some.
  std::optional<size_t> send_some(std::string_view bytes);
  std::optional<size_t> receive_some(std::span<char> bytes);
  /// Waits for a poll() event. Throws once a stop is requested.
  void await(short event, const std::stop_token& stop) const;

  int fd() const { return socket_.get(); }
  const std::string& identity() const { return identity_; }

 private:
  std::optional<size_t> not_moved(int result) const;

  os::Fd socket_;
  std::string key_;
  std::string identity_;
  ssl_st* ssl_;
};

/// What a connection is for: "control" or "files".
std::string identity_for(std::string_view purpose);

/// Connects and completes the handshake, blocking.
std::unique_ptr<TlsSession> dial(const std::string& host, int port, const std::string& secret,
                                 std::string_view purpose, const std::stop_token& stop);

}  // namespace oarlock::link

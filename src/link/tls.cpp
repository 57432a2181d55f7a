#include "link/tls.hpp"

#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <system_error>

#include "os/network.hpp"
#include "spec/job_spec.hpp"

namespace oarlock::link {
namespace {

SSL_CTX* shared_context() {
  static SSL_CTX* const context = [] {
    // The library is linked statically, and the system's configuration may be for another version.
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr);
    SSL_CTX* made = SSL_CTX_new(TLS_method());
    if (made == nullptr || SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") != 1) {
      throw std::runtime_error("cannot set up TLS");
    }
    SSL_CTX_set_num_tickets(made, 0);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(made, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);

    return made;
  }();
  return context;
}

}  // namespace

TlsSession::TlsSession(os::Fd socket, const std::string& secret,
                       const std::optional<std::string>& identity)
    : socket_(std::move(socket)),
      key_(SHA256_DIGEST_LENGTH, '\0'),
      identity_(identity.value_or("")),
      ssl_(SSL_new(shared_context())) {
  if (ssl_ == nullptr) throw std::bad_alloc();
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(),
         reinterpret_cast<unsigned char*>(key_.data()));
  SSL_set_fd(ssl_, socket_.get());
  SSL_set_app_data(ssl_, this);
  if (identity) {
    SSL_set_connect_state(ssl_);
    // No authority is trusted, so a server that offers a certificate in place of the key fails.
    SSL_set_verify(ssl_, SSL_VERIFY_PEER, nullptr);
    SSL_set_psk_client_callback(ssl_, [](SSL* ssl, const char*, char* name, unsigned name_room,
                                         unsigned char* key, unsigned key_room) {
      const auto& self = *static_cast<TlsSession*>(SSL_get_app_data(ssl));
      name[self.identity_.copy(name, name_room - 1)] = '\0';
      return static_cast<unsigned>(self.key_.copy(reinterpret_cast<char*>(key), key_room));
    });
  } else {
    SSL_set_accept_state(ssl_);
    SSL_set_psk_server_callback(
        ssl_, [](SSL* ssl, const char* name, unsigned char* key, unsigned key_room) {
          auto& self = *static_cast<TlsSession*>(SSL_get_app_data(ssl));
          self.identity_ = name != nullptr ? name : "";
          return static_cast<unsigned>(self.key_.copy(reinterpret_cast<char*>(key), key_room));
        });
  }
}

TlsSession::~TlsSession() { SSL_free(ssl_); }

short TlsSession::handshake() {
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_);
  if (result == 1 && SSL_session_reused(ssl_) == 1) return 0;
  const int error = SSL_get_error(ssl_, result);
  if (error == SSL_ERROR_WANT_READ) return POLLIN;
  if (error == SSL_ERROR_WANT_WRITE) return POLLOUT;
  const auto cause = ERR_peek_error();
  if (error == SSL_ERROR_SYSCALL || ERR_GET_REASON(cause) == SSL_R_UNEXPECTED_EOF_WHILE_READING) {
    throw std::system_error(ECONNRESET, std::generic_category(), "the TLS handshake was cut short");
  }
  const char* reason = ERR_reason_error_string(cause);
  throw HandshakeError(reason != nullptr ? reason : "no pre-shared key");
}

std::optional<size_t> TlsSession::not_moved(int result) const {
  const int error = SSL_get_error(ssl_, result);
  return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? std::optional<size_t>(0)
                                                                       : std::nullopt;
}

std::optional<size_t> TlsSession::send_some(std::string_view bytes) {
  ERR_clear_error();
  size_t count = 0;
  const int result = SSL_write_ex(ssl_, bytes.data(), bytes.size(), &count);
  if (result == 1) return count;
  const auto moved = not_moved(result);
  // OpenSSL would take a later write for a wrong retry of this one, and after that error it no
  // longer reads what the peer had sent before it left. With this flag it only refuses.
  if (!moved) SSL_set_shutdown(ssl_, SSL_get_shutdown(ssl_) | SSL_SENT_SHUTDOWN);
  return moved;
}

std::optional<size_t> TlsSession::receive_some(std::span<char> bytes) {
  // Whole records only: one that is left half read would not make the socket readable again.
  size_t total = 0;
  while (bytes.size() - total >= SSL3_RT_MAX_PLAIN_LENGTH) {
    ERR_clear_error();
    size_t count = 0;
    const int result = SSL_read_ex(ssl_, bytes.data() + total, bytes.size() - total, &count);
    if (result != 1) return total > 0 ? total : not_moved(result);
    total += count;
  }
  return total;
}

void TlsSession::await(short event, const std::stop_token& stop) const {
  constexpr int stop_check_ms = 100;
  for (pollfd entry{fd(), event, 0}; !stop.stop_requested();) {
    if (poll(&entry, 1, stop_check_ms) > 0) return;
  }
  throw std::runtime_error("the transfer was given up");
}

std::string identity_for(std::string_view purpose) {
  return fmt::format("oarlock/{}/{}", version(), purpose);
}

std::unique_ptr<TlsSession> dial(const std::string& host, int port, const std::string& secret,
                                 std::string_view purpose, const std::stop_token& stop) {
  auto session = std::make_unique<TlsSession>(os::connect_tcp(host, port, std::chrono::seconds(5)),
                                              secret, identity_for(purpose));
  while (const short event = session->handshake()) session->await(event, stop);
  return session;
}

}  // namespace oarlock::link

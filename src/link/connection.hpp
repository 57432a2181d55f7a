#pragma once

#include <deque>

#include "link/loop.hpp"
#include "link/tls.hpp"
#include "wire/frame.hpp"

namespace oarlock::link {

/// How long each side of a link between hosts bears silence.
constexpr Seconds agent_patience{6};
constexpr Seconds controller_patience{8};

/// Frames over a Unix socket, or over TLS. Sending never blocks, so senders must bound what they
/// queue. A handler may destroy the connection.
class Connection {
 public:
  using OnFrame = std::function<void(wire::Frame)>;
  using OnClose = std::function<void(const std::string& reason)>;

  Connection(Loop& loop, os::Fd socket);
  /// Sends heartbeats, and closes after `patience` without a byte from the peer.
  Connection(Loop& loop, std::unique_ptr<TlsSession> session, Seconds patience);

  bool is_remote() const { return remote_ != nullptr; }

  /// May be called again, to replace the handlers.
  void start(OnFrame on_frame, OnClose on_close);
  /// The bytes come from wire::pack, and may be shared by many connections.
  void send(std::shared_ptr<const std::string> bytes, std::vector<os::Fd> descriptors = {});
  /// Runs once all that is now queued has gone to the kernel, or been dropped; maybe at once.
  void when_flushed(Handler handler);
  void discard_unsent();
  /// Handles now all that has arrived.
  void drain();
  /// Stops reading, and calls the close handler.
  void fail(const std::string& reason);

 private:
  struct Outgoing {
    std::shared_ptr<const std::string> bytes;
    std::vector<os::Fd> descriptors;
    size_t sent = 0;
    std::vector<Handler> when_sent;
  };

  struct Remote {
    Remote(Loop& loop, std::unique_ptr<TlsSession> tls, Seconds limit)
        : session(std::move(tls)), patience(limit), pulse(loop) {}
    std::unique_ptr<TlsSession> session;
    Seconds patience;
    Timer pulse;
    /// Counted in beats, not read from a clock, so that a pause of this process is not blamed on
    /// the peer.
    Seconds silence{};
  };

  void beat();
  void await_input();
  /// False if nothing had arrived, or the connection is gone.
  bool read_once();
  void flush();
  void finish_front();

  Watch socket_;
  std::unique_ptr<Remote> remote_;
  bool awaiting_input_ = false;
  wire::FrameReader reader_;
  std::deque<Outgoing> outgoing_;
  std::shared_ptr<OnFrame> on_frame_;
  OnClose on_close_;
  Lifetime lifetime_;
};

template <class Messages>
std::shared_ptr<const std::string> packed(const Messages& message, std::string_view payload = {}) {
  return std::make_shared<const std::string>(wire::pack(wire::encode(message), payload));
}

/// A connection that speaks in messages. One that cannot be decoded closes it.
template <class In, class Out>
class Channel : public Connection {
 public:
  using Connection::Connection;

  void listen(std::function<void(In, std::string payload)> on_message, OnClose on_close) {
    const auto decode = [this, on_message = std::move(on_message)](wire::Frame frame) {
      In message;
      try {
        message = wire::decode<In>(frame.header);
      } catch (const std::exception& error) {
        return fail(error.what());
      }
      on_message(std::move(message), std::move(frame.payload));
    };
    start(decode, std::move(on_close));
  }

  void tell(const Out& message, std::string_view payload = {},
            std::vector<os::Fd> descriptors = {}) {
    send(packed(message, payload), std::move(descriptors));
  }
};

}  // namespace oarlock::link

#pragma once

#include <functional>

#include "link/tls.hpp"
#include "os/files.hpp"
#include "wire/frame.hpp"
#include "wire/host_messages.hpp"

namespace oarlock::link {

/// The peer said no, in these words.
class Dismissed : public std::runtime_error {
 public:
  explicit Dismissed(const Dismiss& dismiss)
      : std::runtime_error(dismiss.reason), lasting(dismiss.lasting) {}
  bool lasting;
};

/// A connection of its own for files, so that a large one never delays a heartbeat. Every call
/// blocks, and throws if the connection fails or a stop is requested.
class FileLink {
 public:
  FileLink(std::unique_ptr<TlsSession> session, std::stop_token stop)
      : session_(std::move(session)), stop_(std::move(stop)) {}

  void tell(const wire::FileMessage& message);
  /// Nothing if the peer has closed the connection.
  std::optional<wire::FileMessage> try_hear();
  wire::FileMessage hear();
  template <class Message>
  Message expect() {
    auto message = hear();
    if (!std::holds_alternative<Message>(message)) {
      throw std::runtime_error("the peer sent a message out of turn");
    }
    return std::get<Message>(std::move(message));
  }

  /// What these three send may wait for the next `tell`, so that small files travel together.
  /// Bytes go into the file that was last named by a FileStart.
  void send_bytes(std::string_view bytes);
  void send_file(const std::string& name, const fs::path& path);
  /// Sends what `wanted` passes of the files and folders under `root`, named `prefix` + their
  /// paths.
  void send_tree(const fs::path& root, const std::string& prefix = "",
                 const std::function<bool(const fs::directory_entry&)>& wanted = {});
  /// Ends a run of files, and waits until the peer has stored them.
  void finish_sending();

  /// Stores files until End, and returns their paths. If one cannot be stored it still reads to
  /// End, so that the sender gets to hear why.
  std::vector<fs::path> receive_tree(const fs::path& root, os::Durability durability);

 private:
  void queue(const wire::FileMessage& message, std::string_view payload = {});
  void flush();

  std::unique_ptr<TlsSession> session_;
  std::stop_token stop_;
  wire::FrameReader reader_;
  std::string payload_;
  std::string outbox_;
};

}  // namespace oarlock::link

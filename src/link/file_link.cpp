#include "link/file_link.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "os/flush.hpp"

namespace oarlock::link {
namespace {

constexpr size_t chunk_size = size_t{256} << 10;
constexpr size_t writeback_size = size_t{8} << 20;

}  // namespace

void FileLink::tell(const wire::FileMessage& message) {
  queue(message);
  flush();
}

void FileLink::queue(const wire::FileMessage& message, std::string_view payload) {
  if (stop_.stop_requested()) throw std::runtime_error("the transfer was given up");
  std::string bytes = wire::pack(wire::encode(message), payload);
  outbox_ = outbox_.empty() ? std::move(bytes) : std::move(outbox_) + bytes;
  if (outbox_.size() >= chunk_size) flush();
}

void FileLink::flush() {
  const std::string bytes = std::exchange(outbox_, {});
  for (std::string_view rest = bytes; !rest.empty();) {
    const auto count = session_->send_some(rest);
    if (!count) throw std::runtime_error("the connection closed during a transfer");
    if (*count == 0) session_->await(POLLOUT, stop_);
    rest.remove_prefix(*count);
  }
}

std::optional<wire::FileMessage> FileLink::try_hear() {
  std::array<char, 131072> block;
  auto frame = reader_.next();
  for (; !frame; frame = reader_.next()) {
    const auto count = session_->receive_some(block);
    if (!count) return std::nullopt;
    if (*count == 0) session_->await(POLLIN, stop_);
    reader_.add({block.data(), *count});
  }
  if (stop_.stop_requested()) throw std::runtime_error("the transfer was given up");
  payload_ = std::move(frame->payload);
  auto message = wire::decode<wire::FileMessage>(frame->header);
  if (const auto* dismiss = std::get_if<Dismiss>(&message)) throw Dismissed(*dismiss);
  return message;
}

wire::FileMessage FileLink::hear() {
  auto message = try_hear();
  if (!message) throw std::runtime_error("the connection closed during a transfer");
  return std::move(*message);
}

void FileLink::send_bytes(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += chunk_size) {
    queue(wire::Chunk{}, bytes.substr(offset, chunk_size));
  }
}

void FileLink::send_file(const std::string& name, const fs::path& path) {
  const os::Fd file = os::open_file(path, O_RDONLY);
  queue(wire::FileStart{
      name, (fs::status(path).permissions() & fs::perms::owner_exec) != fs::perms::none});
  std::array<char, chunk_size> block;
  while (const auto count =
             os::retry([&] { return read(file.get(), block.data(), block.size()); })) {
    if (count < 0) os::throw_errno("cannot read " + path.string());
    queue(wire::Chunk{}, std::string_view(block.data(), count));
  }
}

void FileLink::send_tree(const fs::path& root, const std::string& prefix,
                         const std::function<bool(const fs::directory_entry&)>& wanted) {
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    if (wanted && !wanted(entry)) continue;
    const std::string name = prefix + entry.path().lexically_relative(root).string();
    if (entry.is_regular_file()) {
      send_file(name, entry.path());
    } else if (entry.is_directory() && !entry.is_symlink()) {
      queue(wire::FileStart{name + "/"});
    }
  }
}

void FileLink::finish_sending() {
  tell(wire::End{});
  expect<wire::End>();
}

std::vector<fs::path> FileLink::receive_tree(const fs::path& root, os::Durability durability) {
  std::vector<fs::path> stored;
  std::exception_ptr failure;
  os::Fd file;
  fs::path last_folder;
  size_t unflushed = 0;
  const bool synced = durability == os::Durability::synced;
  for (bool ended = false; !ended;) {
    const auto message = hear();
    ended = std::holds_alternative<wire::End>(message);
    if (failure) continue;
    try {
      if (std::holds_alternative<wire::Chunk>(message)) {
        os::write_all(file.get(), payload_);
        unflushed += payload_.size();
        if (synced && unflushed >= writeback_size) {
          unflushed = 0;
          os::start_writing_back(file.get());
        }
        continue;
      }
      file.reset();
      if (ended) break;
      const auto& start = std::get<wire::FileStart>(message);
      // Nothing that arrives can be a link, so the name alone decides where it lands.
      if (!os::is_contained(start.name)) {
        throw std::runtime_error("the peer named a file outside its folder");
      }
      const fs::path path = root / start.name;
      if (std::exchange(last_folder, path.parent_path()) != path.parent_path()) {
        fs::create_directories(last_folder);
      }
      if (start.name.ends_with('/')) continue;
      file = os::open_file(stored.emplace_back(path), O_WRONLY | O_CREAT | O_TRUNC);
      if (start.executable) fs::permissions(path, fs::perms::owner_exec, fs::perm_options::add);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
  if (synced) os::sync_all(stored);
  return stored;
}

}  // namespace oarlock::link

#include "agent/link_store.hpp"

namespace oarlock::agent {

void LinkStore::exchange(const std::function<void(link::FileLink&)>& talk) const {
  try {
    auto link = outpost_.open_file_link(stop_);
    talk(link);
  } catch (const link::Dismissed& refusal) {
    // Unlike a dropped connection, a full disk or an attempt that is over is not worth another try.
    throw CheckpointError(refusal.what());
  }
}

void LinkStore::write(const std::string& name, const checkpoint::Source& source) {
  exchange([&](link::FileLink& link) {
    link.tell(wire::PutPart{attempt_, fs::path(name).parent_path()});
    link.tell(wire::FileStart{fs::path(name).filename()});
    source([&](std::string_view bytes) { link.send_bytes(bytes); });
    link.finish_sending();
  });
}

void LinkStore::upload(const fs::path& from, std::span<const std::string> names,
                       const std::string& to) {
  exchange([&](link::FileLink& link) {
    link.tell(wire::PutPart{attempt_, to});
    for (const auto& name : names) link.send_file(name, from / name);
    link.finish_sending();
  });
}

void LinkStore::download(const std::string& from, std::span<const std::string> names,
                         const fs::path& to) {
  exchange([&](link::FileLink& link) {
    link.tell(wire::Fetch{area_, from, {names.begin(), names.end()}});
    link.receive_tree(to, os::Durability::cached);
  });
}

}  // namespace oarlock::agent

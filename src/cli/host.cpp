#include "agent/entry.hpp"
#include "cli/commands.hpp"
#include "wire/blocking_connection.hpp"

namespace oarlock::cli {

int host(Arguments arguments) {
  os::Fd tether = inherited_socket(arguments);
  const auto frame = wire::BlockingConnection(os::Fd::duplicate(tether.get())).receive();
  if (!frame) return 1;
  return agent::keep_host(
      std::get<wire::JoinOrder>(wire::decode<wire::ToJoiningAgent>(frame->header)), std::nullopt,
      std::move(tether));
}

}  // namespace oarlock::cli

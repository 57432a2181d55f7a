#include "frameworks/peer_errors.hpp"

#include <algorithm>
#include <array>

#include "spec/values.hpp"

namespace oarlock::frameworks {
namespace {

/// Both phrases must stand on one line. The first ties the error to a framework's transport, so
/// that a program's own broken download is not taken for a lost peer.
struct Sign {
  std::string_view source;
  std::string_view phrase;
};

constexpr auto signs = std::to_array<Sign>({
    {"gloo", "connection closed by peer"},
    {"gloo", "connection reset by peer"},
    {"gloo", "connection refused"},
    {"gloo", "connectfullmesh failed"},
    {"gloo", "broken pipe"},
    {"gloo", "read error"},
    {"gloo", "socket closed"},
    {"gloo", "socket unexpectedly closed"},
    {"gloo", "timed out"},
    {"oarlock collective", "lost rank"},
    {"oarlock collective", "timed out"},
    {"application timeout caused pair closure", ""},
    {"monitoredbarrier", "failed to pass"},
    {"distnetworkerror", "connection"},
    {"distnetworkerror", "broken pipe"},
    {"distnetworkerror", "failed to recv"},
    {"distnetworkerror", "timed out"},
    {"diststoreerror", "timed out"},
    {"diststoreerror", "timeout"},
    {"ncclremoteerror", ""},
    {"nccl", "remote process exit"},
    {"nccl", "communicator was aborted"},
    {"watchdog caught collective operation timeout", ""},
    {"errors_impl.unavailableerror", ""},
    {"grpc", "socket closed"},
    {"grpc", "connection reset by peer"},
    {"grpc", "failed to connect to all addresses"},
    {"collective ops is aborted", ""},
    {"collective has timed out waiting for other workers", ""},
    {"tasks are unhealthy", "stopped sending heartbeats"},
    {"heartbeat timeout", "the remote task has failed"},
    {"error reported from /job:", ""},
    {"terminating process because", "detected fatal errors"},
});

}  // namespace

bool tells_of_lost_peer(std::string_view text) {
  // In a chain of exceptions the first is the origin: a clean-up that then meets a closed socket
  // does not make a victim, and a victim may wrap its error in one of its own.
  for (const auto* link :
       {"\nDuring handling of the above exception", "\nThe above exception was"}) {
    text = text.substr(0, text.find(link));
  }
  return std::ranges::any_of(split(lower_case(text), '\n'), [](const std::string& line) {
    const bool is_source_code = line.starts_with("    ");
    return !is_source_code && std::ranges::any_of(signs, [&](const Sign& sign) {
      return line.find(sign.source) != line.npos && line.find(sign.phrase) != line.npos;
    });
  });
}

}  // namespace oarlock::frameworks

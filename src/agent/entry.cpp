#include "agent/entry.hpp"

#include <sys/prctl.h>

#include <csignal>

#include "agent/agent.hpp"
#include "os/process_tree.hpp"
#include "wire/blocking_connection.hpp"

namespace oarlock::agent {
namespace {

void serve_remotely(const wire::JoinOrder& order, const os::Fd& socket, wire::Parted& parting) {
  const Outpost outpost(order);
  auto session = outpost.dial("control", {});
  const Arrival arrival = outpost.arrival(session->fd());
  link::Loop loop;
  // Sooner than the controller gives this host up, so that two attempts never overlap.
  Uplink uplink(loop, std::move(session), link::agent_patience);
  link::Channel<wire::ToJoiningAgent, wire::FromJoiningAgent> keeper(
      loop, os::Fd::duplicate(socket.get()));
  WarmPool pool(loop);
  const Agent agent(loop, uplink, pool, &outpost,
                    [&] { keeper.tell(wire::Joined{outpost.job_name()}); });
  keeper.listen(
      [&](const wire::ToJoiningAgent& message, const auto&) {
        if (const auto* asked = std::get_if<StopAsked>(&message)) uplink.tell(*asked);
      },
      [&](const auto&) { loop.stop(); });
  // From here the socket tells of the keeper's death, and there may be tasks to end first. A
  // stopped agent must wake for that.
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  uplink.tell(arrival);
  loop.run();
  parting = agent.parting();
}

}  // namespace

void run_local_agent(os::Fd socket) {
  os::become_supervisor();
  std::exception_ptr failure;
  try {
    link::Loop loop;
    Uplink uplink(loop, std::move(socket));
    WarmPool pool(loop);
    const Agent agent(loop, uplink, pool, nullptr, [] {});
    loop.run();
  } catch (...) {
    failure = std::current_exception();
  }
  os::end_descendants({}, os::orphan_grace);
  if (failure) std::rethrow_exception(failure);
}

void run_remote_agent(os::Fd socket) {
  os::become_supervisor();
  wire::BlockingConnection keeper(os::Fd::duplicate(socket.get()));
  const auto frame = keeper.receive();
  if (!frame) return;
  const auto order = std::get<wire::JoinOrder>(wire::decode<wire::ToJoiningAgent>(frame->header));
  wire::Parted parting;
  try {
    serve_remotely(order, socket, parting);
  } catch (const link::HandshakeError& error) {
    parting = {
        wire::Parting::refused,
        fmt::format("{}:{} does not share this host's secret, or is not an Oarlock job (TLS: {})",
                    order.endpoint_host, order.endpoint_port, error.what())};
  } catch (const link::Dismissed& error) {
    parting = {error.lasting ? wire::Parting::refused : wire::Parting::interrupted, error.what()};
  } catch (const std::system_error& error) {
    parting = {error.code() == std::errc::connection_refused ? wire::Parting::absent
                                                             : wire::Parting::interrupted,
               error.what()};
  } catch (const std::exception& error) {
    parting.reason = error.what();
  }
  os::end_descendants({}, os::orphan_grace);
  // Ray may kill the keeper outright.
  if (!keeper.send(wire::encode<wire::FromJoiningAgent>(parting), {}) || !order.rejoins) {
    tidy_scratch(order.scratch);
  }
}

}  // namespace oarlock::agent

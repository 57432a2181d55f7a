#include "engines/reception.hpp"

#include <poll.h>

#include "os/network.hpp"

namespace oarlock::engines {
namespace {

constexpr Seconds time_to_introduce{10};
constexpr size_t most_visitors = 2048;
constexpr size_t most_refusals_shown = 10;

}  // namespace

Reception::Reception(const EngineContext& context, os::Fd listener, std::string secret, Admit admit)
    : context_(context),
      listener_(context.loop, std::move(listener)),
      secret_(std::move(secret)),
      admit_(std::move(admit)) {
  await_visitors();
}

int Reception::port() const { return os::local_port(listener_.fd()); }

void Reception::await_visitors() {
  listener_.when_readable([this] {
    await_visitors();
    auto socket = os::accept_tcp(listener_.fd());
    // Silent connections must not use up the descriptors that the job needs.
    if (!visitors_.empty() && (visitors_.size() >= most_visitors || (!socket && errno == EMFILE))) {
      visitors_.pop_front();
    }
    if (!socket) return;
    const auto visitor = visitors_.emplace(visitors_.end(), context_.loop);
    visitor->address = os::peer_address(socket->get());
    visitor->session =
        std::make_unique<link::TlsSession>(std::move(*socket), secret_, std::nullopt);
    visitor->deadline.after(time_to_introduce, [this, visitor] { visitors_.erase(visitor); });
    shake_hands(visitor);
  });
}

void Reception::shake_hands(Place visitor) {
  try {
    const short event = visitor->session->handshake();
    if (event == 0) return greet(visitor);
    if (!visitor->watch) {
      visitor->watch.emplace(context_.loop, os::Fd::duplicate(visitor->session->fd()));
    }
    const auto again = [this, visitor] { shake_hands(visitor); };
    return event == POLLIN ? visitor->watch->when_readable(again)
                           : visitor->watch->when_writable(again);
  } catch (const link::HandshakeError&) {
    note_refusal(*visitor, "it does not have the job's secret");
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // It hung up, as a port scanner or a health check does.
  }
  visitors_.erase(visitor);
}

void Reception::greet(Place visitor) {
  visitor->watch.reset();
  const std::string identity = visitor->session->identity();
  if (identity == link::identity_for("files")) {
    context_.listener.on_file_link(std::move(visitor->session));
    visitors_.erase(visitor);
    return;
  }
  const std::string own_address = os::local_address(visitor->session->fd());
  visitor->link = std::make_unique<AgentLink>(context_.loop, std::move(visitor->session),
                                              link::controller_patience);
  const auto on_close = [this, visitor](const auto&) { visitors_.erase(visitor); };
  if (identity != link::identity_for("control")) {
    const auto parts = split(identity, '/');
    visitor->link->start([](const auto&) {}, on_close);
    return dismiss(
        visitor, {fmt::format("the job runs Oarlock {}, and the host has version {:.32}; install "
                              "the same on every host",
                              version(),
                              parts.size() > 1 && is_valid_name(parts[1]) ? parts[1] : "unknown")});
  }
  visitor->link->listen(
      [this, visitor, own_address](const FromAgent& message, const auto&) {
        const auto* arrival = std::get_if<Arrival>(&message);
        if (arrival == nullptr) return visitor->link->fail("it did not introduce itself");
        if (!os::is_loopback(own_address)) public_address_ = own_address;
        if (const auto refusal = admit_(*arrival, visitor->link)) return dismiss(visitor, *refusal);
        visitors_.erase(visitor);
      },
      on_close);
}

// The visitor hangs up once it has read this, or its deadline comes.
void Reception::dismiss(Place visitor, const Dismiss& dismiss) {
  if (dismiss.lasting) note_refusal(*visitor, dismiss.reason);
  visitor->link->tell(dismiss);
}

void Reception::note_refusal(const Visitor& visitor, const std::string& reason) {
  const std::string text = fmt::format("refused a connection from {}: {}", visitor.address, reason);
  if (refusals_.size() < most_refusals_shown && refusals_.insert(text).second) {
    context_.listener.on_notice(text);
  }
}

void Reception::make_reachable(std::vector<Allocation>& allocations) const {
  for (auto& allocation : allocations) {
    if (public_address_.empty() || !os::is_loopback(allocation.host.address)) continue;
    allocation.host.address = public_address_;
    allocation.host.interface = os::interface_of(public_address_);
  }
}

}  // namespace oarlock::engines

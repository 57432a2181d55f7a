#include "control/stack_requests.hpp"

#include "os/files.hpp"
#include "os/unix_socket.hpp"

namespace oarlock::control {

StackRequests::StackRequests(link::Loop& loop, link::Handler on_request)
    : on_request_(std::move(on_request)),
      address_("oarlock-" + os::random_hex(32)),
      listener_(loop, os::try_listen(address_).value()) {
  await_askers();
}

void StackRequests::await_askers() {
  listener_.when_readable([this] {
    while (auto asker = os::accept_own_user(listener_.fd())) askers_.push_back(std::move(*asker));
    await_askers();
    if (!askers_.empty()) on_request_();
  });
}

}  // namespace oarlock::control

#include "link/errands.hpp"

namespace oarlock::link {

void Errands::add(Work work, Then then) {
  ++unfinished_;
  auto finish =
      lifetime_.guard([this, then = std::move(then)](const std::optional<std::string>& failure) {
        then(failure);
        if (--unfinished_ == 0) loop_.post(lifetime_.guard(on_idle_));
      });
  queue_.add([&loop = loop_, work = std::move(work), finish = std::move(finish),
              stop = stop_.get_token()] {
    if (stop.stop_requested()) return;
    std::optional<std::string> failure;
    try {
      work(stop);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    loop.post([finish, failure] { finish(failure); });
  });
}

}  // namespace oarlock::link

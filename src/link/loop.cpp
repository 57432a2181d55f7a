#include "link/loop.hpp"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>
#include <map>

namespace oarlock::link {

using Steady = std::chrono::steady_clock;

struct Loop::Impl {
  asio::io_context context{1};
  asio::signal_set signals{context};
  std::map<int, Handler> signal_handlers;
  Time started = std::chrono::system_clock::now();
  Steady::time_point steady_start = Steady::now();

  void await_signal() {
    signals.async_wait([this](std::error_code error, int number) {
      if (error) return;
      await_signal();
      signal_handlers.at(number)();
    });
  }
};

Loop::Loop() : impl_(std::make_unique<Impl>()) { impl_->await_signal(); }
Loop::~Loop() = default;

void Loop::run() {
  impl_->context.restart();
  impl_->context.run();
  impl_->signals.clear();
}

void Loop::stop() { impl_->context.stop(); }
void Loop::post(Handler handler) { asio::post(impl_->context, std::move(handler)); }

void Loop::on_signal(int number, Handler handler) {
  impl_->signal_handlers[number] = std::move(handler);
  impl_->signals.add(number);
}

Time Loop::now() const { return impl_->started + (Steady::now() - impl_->steady_start); }

struct Timer::Impl {
  explicit Impl(asio::io_context& context) : timer(context) {}
  asio::steady_timer timer;
  /// Asio cannot cancel a wait that has already completed, so each wait checks that it still
  /// counts.
  std::shared_ptr<Handler> pending;
};

Timer::Timer(Loop& loop) : impl_(std::make_shared<Impl>(loop.impl_->context)) {}
Timer::~Timer() = default;

void Timer::after(Seconds delay, Handler handler) {
  impl_->pending = std::make_shared<Handler>(std::move(handler));
  impl_->timer.expires_after(std::chrono::ceil<Steady::duration>(delay));
  impl_->timer.async_wait(
      [impl = impl_.get(), wanted = std::weak_ptr(impl_->pending)](std::error_code) {
        if (const auto due = wanted.lock()) {
          impl->pending.reset();
          (*due)();
        }
      });
}

void Timer::cancel() { impl_->pending.reset(); }
bool Timer::pending() const { return impl_->pending != nullptr; }

struct Watch::Impl : std::enable_shared_from_this<Impl> {
  Impl(asio::io_context& context, int fd) : descriptor(context, fd) {}
  asio::posix::stream_descriptor descriptor;

  void wait(asio::posix::descriptor_base::wait_type what, Handler handler) {
    descriptor.async_wait(
        what, [alive = weak_from_this(), handler = std::move(handler)](std::error_code) {
          if (!alive.expired()) handler();
        });
  }
};

Watch::Watch(Loop& loop, os::Fd fd)
    : impl_(std::make_shared<Impl>(loop.impl_->context, fd.release())) {
  impl_->descriptor.native_non_blocking(true);
}

Watch::~Watch() {
  // Closing alone leaves the epoll entry in place while a half-started child has a copy.
  const os::Fd closing(impl_->descriptor.release());
}

int Watch::fd() const { return impl_->descriptor.native_handle(); }

void Watch::when_readable(Handler handler) {
  impl_->wait(asio::posix::descriptor_base::wait_read, std::move(handler));
}

void Watch::when_writable(Handler handler) {
  impl_->wait(asio::posix::descriptor_base::wait_write, std::move(handler));
}

}  // namespace oarlock::link

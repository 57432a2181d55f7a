#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "model/record.hpp"
#include "os/fd.hpp"

// The one place where a process waits. Asio stays behind these three classes because it is slow
// to compile. A handler never runs after its Timer or Watch is gone, and may destroy it.
namespace oarlock::link {

using Handler = std::function<void()>;

class Loop {
 public:
  Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  /// Returns after stop(), with signals back at their defaults.
  void run();
  void stop();
  /// The only call that other threads may make.
  void post(Handler handler);
  void on_signal(int number, Handler handler);
  /// The time of day, but it never jumps.
  Time now() const;

 private:
  friend class Timer;
  friend class Watch;
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

class Timer {
 public:
  explicit Timer(Loop& loop);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  /// Replaces whatever was pending.
  void after(Seconds delay, Handler handler);
  void cancel();
  bool pending() const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// Owns a descriptor, and makes it non-blocking. Each handler runs once.
class Watch {
 public:
  Watch(Loop& loop, os::Fd fd);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  int fd() const;
  void when_readable(Handler handler);
  void when_writable(Handler handler);

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// Makes callbacks that do nothing once their owner is gone.
class Lifetime {
 public:
  template <class Callback>
  auto guard(Callback callback) const {
    return [alive = watch(), callback = std::move(callback)](auto&&... arguments) {
      if (!alive.expired()) callback(std::forward<decltype(arguments)>(arguments)...);
    };
  }
  std::weak_ptr<void> watch() const { return token_; }

 private:
  std::shared_ptr<void> token_ = std::make_shared<char>();
};

}  // namespace oarlock::link

#include "os/work_queue.hpp"

#include "os/process.hpp"

namespace oarlock::os {

WorkQueue::~WorkQueue() {
  const std::scoped_lock lock(mutex_);
  closing_ = true;
  changed_.notify_one();
}

void WorkQueue::add(std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  waiting_.push_back(std::move(work));
  if (!thread_.joinable()) thread_ = start_thread([this] { serve(); });
  changed_.notify_one();
}

void WorkQueue::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closing_ || !waiting_.empty(); });
    if (waiting_.empty()) return;
    const auto work = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    work();
  }
}

}  // namespace oarlock::os

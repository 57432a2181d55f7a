#include "control/mirror.hpp"

#include "checkpoint/catalog.hpp"

namespace oarlock::control {

void Mirror::add(const fs::path& checkpoint, const std::string& url) {
  urls_[checkpoint] = url;
  waiting_.insert(checkpoint);
  // The first that are added may be those of an earlier controller, and be there already.
  if (!newest_uploaded_.empty()) unsent_.insert(checkpoint);
  next();
}

void Mirror::on_pruned(const fs::path& checkpoint) {
  auto entry = urls_.extract(checkpoint);
  failed_.erase(checkpoint);
  waiting_.erase(checkpoint);
  if (!entry.empty() && unsent_.erase(checkpoint) == 0) pruned_.insert(std::move(entry));
  next();
}

void Mirror::finish(std::function<void(std::optional<std::string>)> then) {
  finished_ = std::move(then);
  waiting_.merge(failed_);
  next();
}

void Mirror::next() {
  if (transfers_.busy()) return;
  if (!pruned_.empty() && pruned_.begin()->first < newest_uploaded_) {
    const auto entry = pruned_.extract(pruned_.begin());
    const std::string& url = entry.mapped();
    const int64_t number = checkpoint::checkpoint_number(entry.key().filename()).value();
    transfers_.add([this, url, number](const auto&) { storage_.remove_checkpoint(url, number); },
                   [this, url, number](const auto& failure) {
                     if (!failure) return;
                     notify_(fmt::format("checkpoint {} could not be removed from {}: {}", number,
                                         url, *failure));
                   });
  } else if (!waiting_.empty()) {
    const fs::path newest = waiting_.extract(std::prev(waiting_.end())).value();
    unsent_.erase(newest);
    transfers_.add([this, newest, url = urls_.at(newest)](
                       const auto&) { storage_.upload_checkpoint(newest, url, running_since_); },
                   [this, newest](const auto& failure) { on_uploaded(newest, failure); });
  } else if (finished_) {
    std::exchange(finished_, nullptr)(failed_.empty() ? std::nullopt : last_failure_);
  }
}

void Mirror::on_uploaded(const fs::path& checkpoint, const std::optional<std::string>& failure) {
  if (!failure) {
    newest_uploaded_ = std::max(newest_uploaded_, checkpoint);
    // The storage is back.
    if (!finished_) waiting_.merge(failed_);
  } else if (urls_.contains(checkpoint)) {
    const bool is_news = failed_.empty();
    failed_.insert(checkpoint);
    last_failure_ = fmt::format("{} could not be copied to {}: {}", checkpoint.string(),
                                urls_.at(checkpoint), *failure);
    if (is_news && !finished_) notify_(*last_failure_ + "; the job goes on, and will try again");
  }
}

}  // namespace oarlock::control

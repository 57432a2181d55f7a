#include "control/mirror.hpp"

#include <cmath>

namespace oarlock::control {
namespace {

constexpr Seconds first_pause{0.5};
constexpr Seconds longest_pause{30};
constexpr int tries_at_the_end = 4;
constexpr Seconds worrying_lag{60};

}  // namespace

Mirror::Mirror(link::Loop& loop, std::string controller, std::stop_token stop, Notify notify,
               link::Handler on_upload_ended)
    : loop_(loop),
      controller_(std::move(controller)),
      stop_(std::move(stop)),
      notify_(std::move(notify)),
      on_upload_ended_(std::move(on_upload_ended)),
      pause_(loop),
      lag_(loop),
      transfers_(loop, [this] { next(); }) {}

void Mirror::add_earlier(const Choice& choice, const std::string& url) {
  known_ = choice.lineage;
  for (const auto& checkpoint : choice.checkpoints) {
    if (entries_.try_emplace(checkpoint.path, Entry{url, loop_.now(), true}).second) {
      waiting_.insert(checkpoint.path);
    }
  }
  next();
}

void Mirror::add(const fs::path& checkpoint, const std::string& url) {
  entries_[checkpoint] = {url, loop_.now()};
  waiting_.insert(checkpoint);
  next();
}

void Mirror::on_pruned(const fs::path& checkpoint) {
  const auto entry = entries_.extract(checkpoint);
  if (entry.empty()) return;
  if (entry.mapped().may_be_there) pruned_.emplace(checkpoint, entry.mapped().url);
  // The mirror has lacked this one's progress for as long, until the next is there.
  if (const auto next = waiting_.upper_bound(checkpoint);
      waiting_.erase(checkpoint) > 0 && next != waiting_.end()) {
    entries_.at(*next).since = entry.mapped().since;
  }
  next();
}

void Mirror::finish(Finished then) {
  finished_ = std::move(then);
  failures_ = 0;
  pause_.cancel();
  next();
}

checkpoint::Replicator& Mirror::replicator_for(const std::string& url, const Lineage& known) {
  if (store_ && store_->locate("") == url) return *replicator_;
  return replicator_.emplace(store_.emplace(url, stop_), controller_, known);
}

void Mirror::next() {
  review_lag();
  if (transfers_.busy() || pause_.pending()) return;
  const bool gives_up = failures_ >= tries_at_the_end || (failures_ > 0 && stop_.stop_requested());
  if (finished_ && gives_up) {
    pruned_.clear();
  } else if (!pruned_.empty() && pruned_.begin()->first < newest_uploaded_) {
    const auto entry = pruned_.extract(pruned_.begin());
    const std::string& url = entry.mapped();
    const int64_t number = checkpoint::checkpoint_number(entry.key().filename()).value();
    return transfers_.add(
        [this, url, number, known = known_](const auto&) {
          checkpoint::Retries{.stop = stop_}.run(
              [&] { replicator_for(url, known).remove(number); });
        },
        [this, url, number](const auto& failure) {
          if (!failure || stop_.stop_requested()) return;
          notify_(
              fmt::format("checkpoint {} could not be removed from {}: {}", number, url, *failure));
        });
  } else if (!waiting_.empty()) {
    return upload(*waiting_.rbegin());
  }
  if (!finished_) return;
  lag_.cancel();
  replicator_.reset();
  store_.reset();
  const auto failure = waiting_.empty() ? std::nullopt : last_failure_;
  waiting_.clear();
  std::exchange(finished_, nullptr)(failure);
}

void Mirror::upload(const fs::path& checkpoint) {
  Entry& entry = entries_.at(checkpoint);
  entry.may_be_there = true;
  transfers_.add([this, checkpoint, url = entry.url,
                  known = known_](const auto&) { replicator_for(url, known).upload(checkpoint); },
                 [this, checkpoint, url = entry.url](const std::optional<std::string>& failure) {
                   on_upload_ended_();
                   if (!failure) {
                     waiting_.erase(checkpoint);
                     newest_uploaded_ = std::max(newest_uploaded_, checkpoint);
                     failures_ = 0;
                   } else if (entries_.contains(checkpoint)) {
                     on_failure(fmt::format("{} could not be copied to {}: {}", checkpoint.string(),
                                            url, *failure));
                   }
                 });
}

void Mirror::on_failure(const std::string& failure) {
  last_failure_ = failure;
  if (!finished_ && !stop_.stop_requested() && !std::exchange(has_warned_, true)) {
    notify_(failure + "; the job goes on, and will try again");
  }
  const Seconds pause = std::min(first_pause * std::exp2(std::min(failures_++, 10)), longest_pause);
  if (finished_ && (failures_ >= tries_at_the_end || stop_.stop_requested())) return;
  pause_.after(pause, [this] { next(); });
}

void Mirror::review_lag() {
  if (waiting_.empty()) {
    lag_.cancel();
    if (!newest_uploaded_.empty() && std::exchange(has_warned_, false) && failures_ == 0) {
      notify_("the mirror has caught up");
    }
  } else if (!has_warned_) {
    lag_.after(entries_.at(*waiting_.begin()).since + worrying_lag - loop_.now(), [this] {
      if (std::exchange(has_warned_, true)) return;
      notify_(fmt::format("the mirror lags by over {}, and lacks {}; the newest goes first",
                          format_duration(worrying_lag), counted(waiting_.size(), "checkpoint")));
    });
  }
}

}  // namespace oarlock::control

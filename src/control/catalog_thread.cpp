#include "control/catalog_thread.hpp"

namespace oarlock::control {

CatalogThread::CatalogThread(link::Loop& loop, std::string controller,
                             std::function<void(Event)> handle, Mirror::Notify notify)
    : handle_(std::move(handle)),
      on_delay_([&loop, tell = lifetime_.guard(notify)](const std::string& error) {
        loop.post([tell, error] {
          tell("remote storage does not answer, and the job will try again: " + error);
        });
      }),
      // An upload keeps its checkpoint from being pruned.
      mirror_(loop, std::move(controller), stop_.get_token(), std::move(notify),
              [this] { finish_pruning(); }),
      patience_(loop),
      work_(loop) {}

checkpoint::Catalog& CatalogThread::catalog_at(const std::string& place) {
  if (std::exchange(place_, place) == place) return *catalog_;
  catalog_.reset();
  store_ = checkpoint::open_store(place, stop_.get_token());
  checkpoint::Retries retries{.stop = stop_.get_token(), .on_delay = on_delay_};
  if (is_url(place)) retries.count = checkpoint::Retries::patient_count;
  return catalog_.emplace(*store_, std::move(retries));
}

template <class Result>
void CatalogThread::answer(Result result, std::function<void(Result&)> work,
                           std::function<void(Result&)> then) {
  const auto shared = std::make_shared<Result>(std::move(result));
  work_.add([shared, work = std::move(work)](const auto&) { work(*shared); },
            [this, shared, then = std::move(then)](std::optional<std::string> failure) {
              if (!failure) then(*shared);
              shared->failure = std::move(failure);
              handle_(std::move(*shared));
            });
}

void CatalogThread::act(FindCheckpoint find) {
  const std::string url = mirror_url(find.run);
  answer<CheckpointFound>(
      {},
      [this, url, run = std::move(find.run)](auto& found) {
        checkpoint::UrlStore mirror(url, stop_.get_token());
        catalog_at(checkpoints_folder(run))
            .choose(run, url.empty() ? nullptr : &mirror, found.choice);
      },
      [this, url](const auto& found) {
        if (!url.empty()) mirror_.add_earlier(found.choice, url);
      });
}

void CatalogThread::act(Commit commit) {
  CommitEnded unknown{commit.info.save};
  const std::string url = commit.mirror;
  answer<CommitEnded>(
      std::move(unknown),
      [this, commit = std::move(commit)](auto& ended) {
        ended.committed =
            catalog_at(commit.folder).commit(commit.info, commit.parts, commit.rank_states);
      },
      [this, url](const auto& ended) {
        if (!url.empty()) mirror_.add(ended.committed.path, url);
      });
}

void CatalogThread::act(Discard discard) {
  work_.add([this, discard = std::move(discard)](const auto&) {
    catalog_at(discard.folder).discard(discard.save);
  });
}

void CatalogThread::act(Prune prune) {
  mirror_.on_pruned(fs::path(prune.folder) / checkpoint::checkpoint_name(prune.number));
  work_.add([this, prune = std::move(prune)](const auto&) {
    catalog_at(prune.folder).prune(prune.number);
  });
}

void CatalogThread::finish_pruning() {
  work_.add([this](const auto&) {
    if (catalog_) catalog_->finish_pruning();
  });
}

void CatalogThread::when_done(link::Handler handler) {
  finish_pruning();
  work_.add([](const auto&) {}, [handler = std::move(handler)](const auto&) { handler(); });
}

void CatalogThread::finish(std::optional<Seconds> patience, Mirror::Finished then) {
  if (patience) patience_.after(*patience, [this] { abandon(); });
  mirror_.finish([this, then = std::move(then)](const std::optional<std::string>& failure) {
    // The job has not ended while a helper of its stores is left.
    work_.add(
        [this](const auto&) {
          if (catalog_) catalog_->finish_pruning();
          catalog_.reset();
          store_.reset();
          place_.clear();
        },
        [then, failure](const auto&) { then(failure); });
  });
}

}  // namespace oarlock::control

#pragma once

#include "agent/part_fetcher.hpp"
#include "agent/save_server.hpp"

namespace oarlock::agent {

/// Serves one attempt's loads on this host, and fetches its datasets.
class LoadServer {
 public:
  LoadServer(link::Loop& loop, Uplink& uplink, const SaveBuffers& buffers, SaveServer& saves,
             Depot& depot, const Prepare& plan)
      : uplink_(uplink),
        buffers_(buffers),
        saves_(saves),
        depot_(depot),
        plan_(plan),
        fetcher_(depot, plan.run, plan.attempt),
        fetches_(loop) {}

  void serve(Caller& caller, const wire::Load& request);
  void serve(Caller& caller, const wire::FetchPart& request);
  void serve(Caller& caller, const wire::FetchDataset& request);
  void on_caller_gone(Caller& caller);
  void obey(const CheckpointGiven& given);

 private:
  bool lend_memory(Caller& caller, const wire::FetchPart& request);
  /// Answers with the path that `work` returns, off the loop.
  template <class Answer>
  void fetch(Caller& caller, std::function<fs::path(const std::stop_token&)> work);

  Uplink& uplink_;
  const SaveBuffers& buffers_;
  SaveServer& saves_;
  Depot& depot_;
  const Prepare& plan_;
  /// By request.
  std::map<int, Caller*> asking_;
  int requests_ = 0;
  PartFetcher fetcher_;
  link::Errands fetches_;
};

}  // namespace oarlock::agent

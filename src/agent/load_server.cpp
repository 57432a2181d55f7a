#include "agent/load_server.hpp"

namespace oarlock::agent {

void LoadServer::serve(Caller& caller, const wire::Load& request) {
  asking_[++requests_] = &caller;
  uplink_.tell(CheckpointWanted{plan_.attempt, caller.task->task().id, requests_, request.only_wait,
                                request.stage, request.newest});
}

void LoadServer::obey(const CheckpointGiven& given) {
  const auto asked = asking_.extract(given.request);
  if (asked.empty()) return;
  Caller& caller = *asked.mapped();
  if (!given.failure) return caller.channel.tell(wire::Loaded{given.checkpoint, plan_.run.trust});
  saves_.forget_failure(caller.task->task().id);
  caller.channel.tell(wire::Refused{*given.failure});
}

template <class Answer>
void LoadServer::fetch(Caller& caller, std::function<fs::path(const std::stop_token&)> work) {
  const auto path = std::make_shared<fs::path>();
  fetches_.add([path, work = std::move(work)](const std::stop_token& stop) { *path = work(stop); },
               caller.lifetime.guard([&caller, path](const std::optional<std::string>& failure) {
                 failure ? caller.channel.tell(wire::Refused{*failure})
                         : caller.channel.tell(Answer{*path});
               }));
}

void LoadServer::serve(Caller& caller, const wire::FetchPart& request) {
  if (lend_memory(caller, request)) return;
  fetch<wire::PartFetched>(caller,
                           [this, request, task = caller.task->task().id](const auto& stop) {
                             return fetcher_.fetch(request, task, stop);
                           });
}

bool LoadServer::lend_memory(Caller& caller, const wire::FetchPart& request) {
  const auto slots = request.part ? buffers_.find(*request.part) : buffers_.end();
  if (slots == buffers_.end()) return false;
  for (const auto& slot : slots->second) {
    if (slot.size == 0 || slot.save != request.checkpoint.info.save) continue;
    std::vector<os::Fd> passed;
    try {
      passed.push_back(slot.lend());
    } catch (const std::system_error&) {
      // The store has it too.
      return false;
    }
    caller.channel.tell(wire::PartFetched{.size_in_memory = slot.size}, {}, std::move(passed));
    return true;
  }
  return false;
}

void LoadServer::serve(Caller& caller, const wire::FetchDataset& request) {
  fetch<wire::DatasetFetched>(caller,
                              [&depot = depot_, run = plan_.run, request](const auto& stop) {
                                return depot.fetch_dataset(run, request.dataset, stop);
                              });
}

void LoadServer::on_caller_gone(Caller& caller) {
  std::erase_if(asking_, [&](const auto& entry) { return entry.second == &caller; });
}

}  // namespace oarlock::agent

#include "worker/group.hpp"

#include <mutex>
#include <numeric>

#include "oarlock/worker.hpp"
#include "worker/session.hpp"

namespace oarlock::worker {

Group::Group(const std::string& name, int rank, std::vector<int> world_ranks)
    : connection_(connect_as_task()) {
  const int size = static_cast<int>(world_ranks.size());
  connection_.send(wire::encode(wire::FromTask(wire::JoinGroup{name, rank, size})), {});
  const auto frame = connection_.receive();
  if (!frame) agent_gone();
  const auto joined = std::get<wire::GroupJoined>(wire::decode<wire::ToTask>(frame->header));
  const collective::Board::Shape shape{size, joined.crowded};
  memory_ = os::Mapping::shared(connection_.take_descriptor().get(), shape.total_bytes());
  member_ = std::make_unique<collective::Member>(collective::Board(memory_.bytes().data(), shape),
                                                 rank, std::move(world_ranks));
}

namespace {

Group* join_all_ranks() {
  const wire::Welcome& identity = Session::current().identity();
  if (identity.task.rank < 0) {
    throw CollectiveError("all_reduce is for ranked tasks, and " + identity.task.name + " is none");
  }
  if (identity.ranked_hosts > 1) {
    throw CollectiveError(fmt::format("all_reduce needs all ranks on one host, and these lie on {}",
                                      identity.ranked_hosts));
  }
  std::vector<int> ranks(identity.world_size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return new Group(wire::world_group, identity.task.rank, std::move(ranks));
}

}  // namespace
}  // namespace oarlock::worker

namespace oarlock {

void all_reduce(void* data, size_t count, DType dtype, Reduction reduction,
                std::chrono::milliseconds timeout) {
  // Never freed, since another thread may be in a call when the program exits.
  static worker::Group* const all_ranks = worker::join_all_ranks();
  static std::mutex one_call;
  const std::scoped_lock lock(one_call);
  all_ranks->member().run({.signature = {collective::Operation::all_reduce, dtype, reduction, 0,
                                         count * size_of(dtype)},
                           .data = static_cast<std::byte*>(data),
                           .timeout = timeout});
}

}  // namespace oarlock

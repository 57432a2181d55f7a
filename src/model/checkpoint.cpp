#include "model/checkpoint.hpp"

#include <algorithm>

namespace oarlock {

bool supersedes(const CheckpointInfo& later, const CheckpointInfo& earlier) {
  if (later.save.controller == earlier.save.controller) {
    return later.number > earlier.number || are_same(later, earlier);
  }
  const auto known = later.lineage.find(earlier.save.controller);
  return known != later.lineage.end() && known->second >= earlier.number;
}

void add_to_lineage(Lineage& lineage, const CheckpointInfo& info) {
  const auto add = [&](const std::string& controller, int64_t number) {
    lineage[controller] = std::max(lineage[controller], number);
  };
  for (const auto& [controller, number] : info.lineage) add(controller, number);
  add(info.save.controller, info.number);
}

std::vector<const CheckpointRef*> rank_checkpoints(std::span<const CheckpointRef> checkpoints,
                                                   const Best& best) {
  std::vector<const CheckpointRef*> ranked;
  for (const auto& checkpoint : checkpoints) {
    if (checkpoint.info.scores.contains(best.metric)) ranked.push_back(&checkpoint);
  }
  std::ranges::sort(ranked, {}, [&](const CheckpointRef* checkpoint) {
    const double score = checkpoint->info.scores.at(best.metric);
    return std::pair(best.order == Order::min ? score : -score, -checkpoint->info.number);
  });
  return ranked;
}

std::set<int64_t> retained(std::span<const CheckpointRef> checkpoints, const Retention& retention) {
  std::set<int64_t> kept;
  size_t newest = retention.last.value_or(retention.best ? 1 : INT32_MAX);
  if (retention.best) {
    const auto ranked = rank_checkpoints(checkpoints, *retention.best);
    for (size_t place = 0; place < ranked.size() && std::cmp_less(place, retention.best->count);
         ++place) {
      kept.insert(ranked[place]->info.number);
    }
    // A misspelt metric must not cost the checkpoint that was the best.
    if (ranked.empty() && !retention.last) newest = checkpoints.size();
  }
  for (const auto& checkpoint : checkpoints.last(std::min(newest, checkpoints.size()))) {
    kept.insert(checkpoint.info.number);
  }
  return kept;
}

}  // namespace oarlock

#include "model/checkpoint.hpp"

#include <algorithm>
#include <cmath>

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

namespace {

using Refs = std::vector<const CheckpointRef*>;

Refs addresses_of(std::span<const CheckpointRef> checkpoints) {
  Refs all;
  for (const auto& checkpoint : checkpoints) all.push_back(&checkpoint);
  return all;
}

bool any_is_doubtful(const Refs& checkpoints, const Best& best) {
  return std::ranges::any_of(checkpoints, [&](const CheckpointRef* checkpoint) {
    return std::ranges::count(checkpoint->info.doubtful_scores, best.metric) > 0;
  });
}

Refs best_first(Refs ranked, const Best& best) {
  if (any_is_doubtful(ranked, best)) return {};
  std::erase_if(ranked, [&](const CheckpointRef* checkpoint) {
    return !checkpoint->info.scores.contains(best.metric);
  });
  std::ranges::sort(ranked, {}, [&](const CheckpointRef* checkpoint) {
    const double score = checkpoint->info.scores.at(best.metric);
    return std::pair(best.order == Order::min ? score : -score, -checkpoint->info.number);
  });
  return ranked;
}

void retain_of_stage(const Refs& checkpoints, const Retention& retention, std::set<int64_t>& kept) {
  size_t newest = retention.last.value_or(retention.best ? 1 : INT32_MAX);
  if (retention.best) {
    const auto ranked = best_first(checkpoints, *retention.best);
    for (size_t place = 0; place < ranked.size() && std::cmp_less(place, retention.best->count);
         ++place) {
      kept.insert(ranked[place]->info.number);
    }
    // Neither a misspelt metric nor a doubtful score may cost the checkpoint that was the best.
    if ((ranked.empty() && !retention.last) || any_is_doubtful(checkpoints, *retention.best)) {
      newest = checkpoints.size();
    }
  }
  for (const auto* checkpoint : std::span(checkpoints).last(std::min(newest, checkpoints.size()))) {
    kept.insert(checkpoint->info.number);
  }
}

}  // namespace

Scores counters_of(Scores scores) {
  std::erase_if(scores, [](const auto& entry) { return entry.second != std::floor(entry.second); });
  return scores;
}

std::vector<const CheckpointRef*> rank_checkpoints(std::span<const CheckpointRef> checkpoints,
                                                   const Best& best) {
  return best_first(addresses_of(checkpoints), best);
}

std::set<int64_t> retained(std::span<const CheckpointRef> checkpoints, const Retention& retention) {
  std::map<std::string_view, Refs> stages;
  for (const auto& checkpoint : checkpoints) stages[checkpoint.info.stage].push_back(&checkpoint);
  std::set<int64_t> kept;
  for (const auto& [stage, of_stage] : stages) retain_of_stage(of_stage, retention, kept);
  return kept;
}

}  // namespace oarlock

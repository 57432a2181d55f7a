#include "worker/loads.hpp"

#include "checkpoint/given.hpp"
#include "worker/datasets.hpp"
#include "worker/session.hpp"
#include "worker/stages.hpp"

namespace oarlock::worker {
namespace {

void require_form(const CheckpointRef& checkpoint, SaveForm form) {
  const SaveForm saved = family_of(checkpoint.info.save.form);
  if (saved == form) return;
  const auto* suffix = is_folder(saved) ? "_dir" : saved == SaveForm::shards ? "_shard" : "";
  throw CheckpointError(fmt::format(
      "the checkpoint {} was saved with {}checkpoint{}(); load it with load_checkpoint{}()",
      checkpoint.path, is_folder(saved) ? "" : "save_", suffix, suffix));
}

checkpoint::PartPlace fetch(const CheckpointRef& checkpoint, std::optional<int> part) {
  Session& session = Session::current();
  const auto fetched = session.ask<wire::PartFetched>(wire::FetchPart{checkpoint, part});
  if (!fetched.size_in_memory) return {fetched.folder};
  return {{}, session.take_descriptor(), *fetched.size_in_memory};
}

Checkpoint read_tensors(OpenCheckpoint& opened, std::optional<int> rank, bool in_task) {
  checkpoint::Reader& reader = opened.reader;
  const CheckpointRef& saved = reader.checkpoint();
  const SaveForm form = saved.info.save.form;
  if (is_folder(form)) require_form(saved, SaveForm::state);
  const int part = form == SaveForm::shards ? shard_to_read(saved, rank, in_task) : 0;
  Checkpoint loaded{.structure = reader.part(part).documents().structure,
                    .trusted = opened.trusted};
  const auto sharded = form == SaveForm::pieces ? reader.sharded_names() : std::set<std::string>();
  for (const auto& name : sharded) loaded.tensors.push_back(reader.load_sharded(name));
  for (const auto& stored : reader.part(part).tensors()) {
    if (sharded.contains(stored.tensor.name)) continue;
    loaded.tensors.push_back(reader.load(part, stored.tensor.name, {}));
  }
  return loaded;
}

}  // namespace

fs::path fetch_files(const OpenCheckpoint& opened) {
  return fetch(opened.reader.checkpoint(), std::nullopt).folder / "files";
}

std::vector<std::string> read_rank_states(OpenCheckpoint& opened) {
  const CheckpointRef& checkpoint = opened.reader.checkpoint();
  if (!checkpoint.info.has_rank_states) return {};
  const wire::FetchPart request{checkpoint, std::nullopt, true};
  return opened.reader.rank_states(Session::current().ask<wire::PartFetched>(request).folder);
}

std::unique_ptr<OpenCheckpoint> open_for_task(SaveForm form, bool newest) {
  Session& session = Session::current();
  // An evaluator loads what others have saved, and their place in the data is not its own.
  const bool is_ranked = session.identity().task.duty == Duty::ranked;
  newest |= note_load(form, newest || !is_ranked);
  const auto given = session.ask<wire::Loaded>(wire::Load{false, current_stage(), newest});
  if (!given.checkpoint) {
    note_fresh_start();
    return nullptr;
  }
  const CheckpointRef& checkpoint = *given.checkpoint;
  require_form(checkpoint, form);
  if (is_ranked) restore_positions(checkpoint.info.datasets, checkpoint.own);
  return std::make_unique<OpenCheckpoint>(
      OpenCheckpoint{{checkpoint, session.identity().task.rank,
                      [checkpoint](std::optional<int> part) { return fetch(checkpoint, part); }},
                     (checkpoint.own && !checkpoint.downloaded) || given.trusted});
}

std::unique_ptr<OpenCheckpoint> open_at(const fs::path& path) {
  checkpoint::Resolved found = checkpoint::resolve(path);
  const CheckpointRef& checkpoint = found.checkpoint;
  return std::make_unique<OpenCheckpoint>(OpenCheckpoint{
      {checkpoint, 0,
       [folder = checkpoint.path](std::optional<int>) { return checkpoint::PartPlace{folder}; }},
      checkpoint.info.pickled && checkpoint::is_own(checkpoint),
      std::move(found.pin)});
}

void require_part(const CheckpointRef& checkpoint, int rank) {
  const int parts = checkpoint.info.world_size;
  if (rank >= 0 && rank < parts) return;
  refuse("{} has shards 0 to {}, and none for rank {}", checkpoint.path, parts - 1, rank);
}

int shard_to_read(const CheckpointRef& checkpoint, std::optional<int> rank, bool in_task) {
  if (rank) {
    require_part(checkpoint, *rank);
    return *rank;
  }
  const int shards = checkpoint.info.world_size;
  if (in_task && world_size() == shards && world_rank() >= 0) return world_rank();
  throw CheckpointError(
      fmt::format("{} was saved by {}{}; name the shard to read with rank=N", checkpoint.path,
                  counted(shards, "rank"),
                  in_task ? fmt::format(", and the job now has {}", world_size()) : ""));
}

}  // namespace oarlock::worker

namespace oarlock {

std::optional<Checkpoint> load_checkpoint(bool newest) {
  const auto opened = worker::open_for_task(SaveForm::state, newest);
  return opened ? std::optional(worker::read_tensors(*opened, std::nullopt, true)) : std::nullopt;
}

std::optional<Checkpoint> load_checkpoint_shard(std::optional<int> rank, bool newest) {
  const auto opened = worker::open_for_task(SaveForm::shards, newest);
  return opened ? std::optional(worker::read_tensors(*opened, rank, true)) : std::nullopt;
}

std::optional<fs::path> load_checkpoint_dir(bool newest) {
  const auto opened = worker::open_for_task(SaveForm::folder, newest);
  return opened ? std::optional(worker::fetch_files(*opened)) : std::nullopt;
}

Checkpoint read_checkpoint(const fs::path& path, std::optional<int> rank) {
  return worker::read_tensors(*worker::open_at(path), rank, false);
}

}  // namespace oarlock

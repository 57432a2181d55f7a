#include "worker/checkpoints.hpp"

#include <unistd.h>

#include "checkpoint/catalog.hpp"
#include "checkpoint/tensor_file.hpp"
#include "worker/datasets.hpp"
#include "worker/session.hpp"

namespace oarlock::worker {
namespace {

void require_rank(const Session& session, const char* advice) {
  const Task& task = session.identity().task;
  if (task.duty != Duty::ranked) {
    refuse("{} has no rank, and so no part in a checkpoint of all ranks; {}", task.name, advice);
  }
}

void write_contents(Session& session, const wire::SaveGranted& grant,
                    const checkpoint::TensorLayout& layout) {
  const os::Fd memory = session.take_descriptor();
  auto& buffer = session.buffers.at(grant.slot);
  if (buffer.mapping.bytes().size() < layout.size()) {
    buffer = {os::Mapping::shared(memory.get(), grant.capacity)};
  }
  layout.write(buffer.mapping.bytes(), buffer.touched);
  buffer.touched = std::max(buffer.touched, layout.size());
}

int shard_to_read(const CheckpointRef& checkpoint, std::optional<int> rank,
                  const wire::Welcome* reader) {
  const int shards = checkpoint.info.world_size;
  if (checkpoint.info.save.form != SaveForm::shards) return 0;
  if (rank && (*rank < 0 || *rank >= shards)) {
    refuse("{} has shards 0 to {}, and none for rank {}", checkpoint.path, shards - 1, *rank);
  }
  if (rank) return *rank;
  if (reader != nullptr && reader->world_size == shards && reader->task.rank >= 0) {
    return reader->task.rank;
  }
  throw CheckpointError(fmt::format(
      "{} was saved by {}{}; name the shard to read with rank=N", checkpoint.path,
      counted(shards, "rank"),
      reader != nullptr ? fmt::format(", and the job now has {}", reader->world_size) : ""));
}

std::optional<Checkpoint> load(SaveForm form, std::optional<int> rank) {
  Session& session = Session::current();
  const int part = form == SaveForm::shards ? rank.value_or(session.identity().task.rank) : 0;
  const auto given = session.ask<wire::Loaded>(wire::Load{.part = part});
  if (!given.checkpoint) return std::nullopt;
  // The agent will not reuse a buffer while it is lent.
  const os::Fd memory = given.size_in_memory ? session.take_descriptor() : os::Fd();
  const auto give_back = [&] {
    if (memory) session.tell(wire::LoadFinished{});
  };
  Checkpoint loaded;
  try {
    checkpoint::require_form(*given.checkpoint, form);
    const int shard = shard_to_read(*given.checkpoint, rank, &session.identity());
    loaded = memory ? checkpoint::read_tensors(memory.get(), *given.size_in_memory, std::nullopt)
                    : checkpoint::read_part(*given.checkpoint, shard);
  } catch (...) {
    give_back();
    throw;
  }
  give_back();
  loaded.trusted = (given.checkpoint->own && !given.checkpoint->downloaded) || given.trusted;
  restore_positions(given.checkpoint->info.datasets);
  return loaded;
}

}  // namespace

void save(SaveForm form, const std::function<Contents()>& describe) {
  Session& session = Session::current();
  if (form == SaveForm::shards) require_rank(session, "use checkpoint_dir(all_ranks=False)");
  if (form == SaveForm::state && session.identity().task.rank != 0) {
    session.ask<wire::Done>(wire::SkipSave{form, false});
    return;
  }
  Contents contents;
  std::optional<checkpoint::TensorLayout> layout;
  try {
    contents = describe();
    layout.emplace(contents.buffers, contents.structure);
  } catch (...) {
    session.ask<wire::Done>(wire::SkipSave{form, true});
    throw;
  }
  const auto grant = session.ask<wire::SaveGranted>(wire::BeginSave{form, layout->size()});
  try {
    write_contents(session, grant, *layout);
  } catch (...) {
    session.ask<wire::Done>(wire::EndSave{.slot = grant.slot, .keep = false});
    throw;
  }
  session.ask<wire::Done>(wire::EndSave{grant.slot, true, std::move(contents.scores),
                                        contents.pickled, data_positions()});
}

FolderSave begin_folder(bool all_ranks) {
  Session& session = Session::current();
  if (all_ranks) require_rank(session, "pass all_ranks=False");
  auto grant = session.ask<wire::SaveGranted>(
      wire::BeginSave{all_ranks ? SaveForm::folder : SaveForm::lone_folder});
  return {grant.slot, std::move(grant.folder)};
}

void end_folder(int slot, bool keep) {
  Session::current().ask<wire::Done>(
      wire::EndSave{.slot = slot, .keep = keep, .datasets = data_positions()});
}

CheckpointRef find_checkpoint(const fs::path& path) {
  std::vector<std::string> complaints;
  CheckpointRef found = checkpoint::resolve(path, complaints);
  for (const auto& complaint : complaints) {
    os::write_all(STDERR_FILENO, fmt::format("oarlock: {}\n", complaint));
  }
  return found;
}

Checkpoint read_found(const CheckpointRef& checkpoint, std::optional<int> rank) {
  if (is_folder(checkpoint.info.save.form)) checkpoint::require_form(checkpoint, SaveForm::state);
  Checkpoint loaded = checkpoint::read_part(checkpoint, shard_to_read(checkpoint, rank, nullptr));
  loaded.trusted = checkpoint.info.pickled && checkpoint::is_own(checkpoint);
  return loaded;
}

}  // namespace oarlock::worker

namespace oarlock {

void save_checkpoint(const std::vector<Buffer>& buffers) {
  worker::save(SaveForm::state, [&] { return worker::Contents{buffers}; });
}

void save_checkpoint_shard(const std::vector<Buffer>& buffers) {
  worker::save(SaveForm::shards, [&] { return worker::Contents{buffers}; });
}

void save_checkpoint_dir(const std::function<void(const fs::path&)>& write, bool all_ranks) {
  const auto folder = worker::begin_folder(all_ranks);
  try {
    write(folder.path);
  } catch (...) {
    worker::end_folder(folder.slot, false);
    throw;
  }
  worker::end_folder(folder.slot, true);
}

std::optional<fs::path> wait_for_checkpoint() {
  const auto given = worker::Session::current().ask<wire::Loaded>(wire::Load{.only_wait = true});
  return given.checkpoint ? std::optional<fs::path>(given.checkpoint->path) : std::nullopt;
}

std::optional<Checkpoint> load_checkpoint() { return worker::load(SaveForm::state, std::nullopt); }

std::optional<Checkpoint> load_checkpoint_shard(std::optional<int> rank) {
  return worker::load(SaveForm::shards, rank);
}

std::optional<fs::path> load_checkpoint_dir() {
  const auto given = worker::Session::current().ask<wire::Loaded>(wire::Load{});
  if (!given.checkpoint) return std::nullopt;
  checkpoint::require_form(*given.checkpoint, SaveForm::folder);
  worker::restore_positions(given.checkpoint->info.datasets);
  return fs::path(given.checkpoint->path) / "files";
}

Checkpoint read_checkpoint(const fs::path& path, std::optional<int> rank) {
  return worker::read_found(worker::find_checkpoint(path), rank);
}

}  // namespace oarlock

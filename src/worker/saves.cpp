#include "worker/saves.hpp"

#include <atomic>

#include "checkpoint/folder_form.hpp"
#include "checkpoint/format/image.hpp"
#include "worker/datasets.hpp"
#include "worker/session.hpp"
#include "worker/stages.hpp"

namespace oarlock::worker {
namespace {

std::atomic<int> unfinished_folders;
std::atomic<int> framework_limit;
std::atomic<bool> needs_same_ranks;

void require_rank(const Session& session, const char* advice) {
  const Task& task = session.identity().task;
  if (task.duty != Duty::ranked) {
    refuse("{} has no rank, and so no part in a checkpoint of all ranks; {}", task.name, advice);
  }
}

void write_contents(Session& session, const wire::SaveGranted& grant, const Contents& contents,
                    const checkpoint::ImageLayout& layout) {
  const os::Fd memory = session.take_descriptor();
  auto& buffer = session.buffers.at(grant.slot);
  if (buffer.memory_id != grant.memory_id || buffer.mapping->bytes().size() < layout.size()) {
    buffer = {std::make_shared<os::Mapping>(os::Mapping::shared(memory.get(), grant.capacity)),
              grant.memory_id};
  }
  if (contents.before_copies) contents.before_copies(grant.slot, buffer.mapping, layout.size());
  std::exception_ptr failure;
  try {
    layout.write(buffer.mapping->bytes(), buffer.touched);
  } catch (...) {
    failure = std::current_exception();
  }
  // Even after a failure, no copy may still be writing when the slot is given back.
  if (contents.after_copies) contents.after_copies();
  if (failure) std::rethrow_exception(failure);
  buffer.touched = std::max(buffer.touched, layout.size());
}

wire::EndSave ending_of(int slot, Notes notes) {
  return {.slot = slot,
          .datasets = data_positions(),
          .limit = framework_limit,
          .stage = current_stage(),
          .rank_state = std::move(notes.rank_state),
          .told_scores = std::move(notes.scores),
          .needs_same_ranks = needs_same_ranks.exchange(false)};
}

}  // namespace

void limit_checkpoints(int count) { framework_limit = count; }

void keep_number_of_ranks() { needs_same_ranks = true; }

void save(SaveForm form, const std::function<std::optional<Contents>(int)>& describe,
          const std::function<Notes()>& take_notes) {
  Session& session = Session::current();
  if (form == SaveForm::shards) require_rank(session, "use checkpoint_dir(all_ranks=False)");
  std::optional<Contents> contents;
  std::optional<checkpoint::ImageLayout> layout;
  Notes notes;
  try {
    note_save(form);
    if (const int rank = session.identity().task.rank; rank >= 0) contents = describe(rank);
    if (take_notes) notes = take_notes();
    if (contents) layout.emplace(contents->buffers, contents->documents);
  } catch (...) {
    session.ask<wire::Done>(wire::SkipSave{form, true});
    throw;
  }
  if (!contents) {
    session.ask<wire::Done>(
        wire::SkipSave{form, false, current_stage(), std::move(notes.rank_state)});
    return;
  }
  if (!contents->documents.pieces.empty()) form = SaveForm::pieces;
  const auto grant = session.ask<wire::SaveGranted>(wire::BeginSave{form, layout->size()});
  try {
    write_contents(session, grant, *contents, *layout);
  } catch (...) {
    session.ask<wire::Done>(wire::EndSave{.slot = grant.slot, .keep = false});
    throw;
  }
  wire::EndSave ending = ending_of(grant.slot, std::move(notes));
  ending.scores = std::move(contents->scores);
  ending.pickled = contents->pickled;
  session.ask<wire::Done>(ending);
}

FolderSave::FolderSave(bool all_ranks)
    : is_only_writer_(!all_ranks || Session::current().identity().world_size == 1) {
  Session& session = Session::current();
  if (all_ranks) require_rank(session, "pass all_ranks=False");
  const SaveForm form = all_ranks ? SaveForm::folder : SaveForm::lone_folder;
  try {
    note_save(form);
  } catch (...) {
    session.ask<wire::Done>(wire::SkipSave{form, true});
    throw;
  }
  auto grant = session.ask<wire::SaveGranted>(wire::BeginSave{form});
  slot_ = grant.slot;
  path_ = std::move(grant.folder);
}

void FolderSave::check_files() const {
  checkpoint::require_closed_files(path_);
  // With other writers, only the commit can tell.
  if (is_only_writer_ && std::ranges::all_of(fs::recursive_directory_iterator(path_),
                                             [](const auto& one) { return one.is_directory(); })) {
    checkpoint::refuse_empty_folder();
  }
}

void FolderSave::end(Notes notes) const {
  try {
    check_files();
  } catch (...) {
    abandon();
    throw;
  }
  Session::current().ask<wire::Done>(ending_of(slot_, std::move(notes)));
}

void FolderSave::abandon() const {
  Session::current().ask<wire::Done>(wire::EndSave{.slot = slot_, .keep = false});
}

void FolderSave::end_unfinished(Notes notes) const {
  wire::EndSave ending = ending_of(slot_, std::move(notes));
  ending.finished = false;
  Session::current().ask<wire::Done>(ending);
  ++unfinished_folders;
}

void FolderSave::finish(std::optional<std::string> failure) const {
  try {
    if (!failure) check_files();
  } catch (const std::runtime_error& error) {
    failure = error.what();
  }
  Session::current().ask<wire::Done>(wire::FinishFolder{slot_, std::move(failure)});
  --unfinished_folders;
  unfinished_folders.notify_all();
}

void await_unfinished_folders() {
  while (const int count = unfinished_folders) unfinished_folders.wait(count);
}

}  // namespace oarlock::worker

namespace oarlock {
namespace {

void save_buffers(SaveForm form, const std::vector<Buffer>& buffers) {
  worker::save(form, [&](int rank) -> std::optional<worker::Contents> {
    if (form == SaveForm::state && rank != 0) return std::nullopt;
    checkpoint::check_names(buffers);
    return worker::Contents{buffers};
  });
}

}  // namespace

void save_checkpoint(const std::vector<Buffer>& buffers) { save_buffers(SaveForm::state, buffers); }

void save_checkpoint_shard(const std::vector<Buffer>& buffers) {
  save_buffers(SaveForm::shards, buffers);
}

void save_checkpoint_dir(const std::function<void(const fs::path&)>& write, bool all_ranks) {
  const worker::FolderSave folder(all_ranks);
  try {
    write(folder.path());
  } catch (...) {
    folder.abandon();
    throw;
  }
  folder.end();
}

std::optional<fs::path> wait_for_checkpoint() {
  const auto given = worker::Session::current().ask<wire::Loaded>(wire::Load{.only_wait = true});
  return given.checkpoint ? std::optional<fs::path>(given.checkpoint->path) : std::nullopt;
}

}  // namespace oarlock

#include "checkpoint/catalog.hpp"

#include "checkpoint/chooser.hpp"
#include "checkpoint/folder_form.hpp"
#include "checkpoint/folder_store.hpp"
#include "checkpoint/format/checksum.hpp"
#include "checkpoint/format/pieces.hpp"

namespace oarlock::checkpoint {

void Catalog::choose(const RunSpec& run, CatalogStore* mirror, Choice& choice) {
  discard_all_saves();
  const bool resumes = run.resume && !std::exchange(has_chosen_, true);
  Chooser(store_, mirror, retries_, to_prune_, choice).choose(run.retention, resumes, lineage_);
  choice.lineage = lineage_;
  if (run.from_checkpoint.empty() || (choice.chosen && !choice.chosen->info.run_has_stages)) return;
  given_ = pin(run.from_checkpoint);
  choice.given = {run.from_checkpoint, verify(run.from_checkpoint, true).checkpoint, false};
  if (!choice.chosen) choice.chosen = choice.given;
}

Committed Catalog::commit(CheckpointInfo info, const std::map<int, WrittenPart>& parts,
                          const std::vector<std::string>& rank_states) {
  const SaveForm form = info.save.form;
  info.has_rank_states = !rank_states.empty();
  info.lineage = lineage_;
  Publication publication{staging_name(info.save), checkpoint_name(info.number), {std::move(info)}};
  std::vector<FileEntry> written;
  for (const auto& [task, part] : parts) {
    written.insert(written.end(), part.files.begin(), part.files.end());
  }
  if (!std::ranges::all_of(written, os::is_contained, &FileEntry::name)) {
    throw CheckpointError("a part names a file outside its folder");
  }
  Committed committed{store_.locate(publication.name)};
  auto& files = publication.manifest.files;
  if (is_folder(form)) {
    committed.clashes = merge_parts(parts, publication);
  } else {
    files = written;
  }
  // A host may have written to a disk or a bucket that only has the same name as this one.
  retries_.run([&] { store_.check(publication.staging, written, false); });
  if (form == SaveForm::pieces) files.push_back(write_index(publication.staging, parts));
  if (!rank_states.empty()) {
    std::string lines;
    for (const auto& state : rank_states) lines.append(state).append("\n");
    files.push_back(write_file(publication.staging, rank_states_name, lines));
  }
  const auto taken = retries_.run(
      [&] { return try_read_manifest(store_, publication.manifest.checkpoint.number); });
  if (taken) {
    throw CheckpointError(fmt::format("job {} writes there too; give each job a place of its own",
                                      taken->checkpoint.job));
  }
  retries_.run([&] { store_.publish(publication); });

  for (const auto& file : files) committed.size += file.size;
  if (const auto folder = store_.folder()) {
    std::error_code unknown;
    const auto space = fs::space(*folder, unknown);
    if (!unknown && space.capacity > 0) committed.room_left = space.available;
  }
  return committed;
}

FileEntry Catalog::write_index(const std::string& staging,
                               const std::map<int, WrittenPart>& parts) {
  std::string text;
  for (const auto& [task, part] : parts) text.append(text.empty() ? "[" : ",\n").append(part.index);
  text += "]\n";
  parse_index(text);
  return write_file(staging, index_name, text);
}

FileEntry Catalog::write_file(const std::string& staging, const char* name,
                              const std::string& text) {
  retries_.run([&] { store_.write_text(staging + "/" + name, text); });
  return {name, text.size(), checksum(text)};
}

void Catalog::discard(const SaveId& save) {
  retries_.run([&] { store_.remove(staging_name(save)); });
}

void Catalog::discard_all_saves() {
  // Tidying is worth a few tries, but the job must not wait long for it.
  const Retries few{.first_pause = retries_.first_pause, .stop = retries_.stop};
  for (const auto& name : retries_.run([&] { return store_.list(""); })) {
    try {
      if (name.starts_with(pending_prefix)) few.run([&] { store_.remove(name); });
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
      // It only takes up room, and the next restart will try again.
    }
  }
}

void Catalog::prune(int64_t number) {
  to_prune_.insert(number);
  finish_pruning();
}

void Catalog::finish_pruning() {
  std::erase_if(to_prune_, [&](int64_t number) {
    try {
      return store_.withdraw(checkpoint_name(number));
    } catch (const std::runtime_error&) {
      return false;
    }
  });
}

}  // namespace oarlock::checkpoint

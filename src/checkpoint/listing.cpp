#include "checkpoint/listing.hpp"

#include "checkpoint/folder_store.hpp"

namespace oarlock::checkpoint {
namespace {

std::string manifest_in(const std::string& checkpoint) {
  return checkpoint.empty() ? manifest_name : checkpoint + "/" + manifest_name;
}

}  // namespace

void read_from(const std::string& checkpoint, const Retries& retries,
               const std::function<void()>& read) {
  try {
    retries.run(read);
  } catch (const NewerFormat& error) {
    throw NewerFormat(fmt::format("cannot use the checkpoint {}: {}", checkpoint, error.what()));
  } catch (const Damage& error) {
    throw Damage(fmt::format("the checkpoint {} is damaged: {}", checkpoint, error.what()));
  } catch (const CheckpointError&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw CheckpointError(fmt::format(
        "the checkpoint {} cannot be read now ({}); it may well be whole, so try again once its "
        "storage answers",
        checkpoint, error.what()));
  }
}

std::set<int64_t> list_numbers(CatalogStore& store) {
  std::set<int64_t> numbers;
  for (const auto& name : store.list("")) {
    if (const auto number = checkpoint_number(name)) numbers.insert(*number);
  }
  return numbers;
}

bool is_committed(CatalogStore& store, int64_t number) {
  return store.folder() || store.size(manifest_in(checkpoint_name(number)));
}

bool holds_checkpoints(CatalogStore& store, const std::string& folder) {
  return std::ranges::any_of(store.list(folder), [&](const std::string& name) {
    const std::string path = folder.empty() ? name : folder + "/" + name;
    return checkpoint_number(name) ? store.folder() || store.size(manifest_in(path))
                                   : name.starts_with("run_") && holds_checkpoints(store, path);
  });
}

Manifest read_manifest(CatalogStore& store, const std::string& checkpoint) {
  const auto text = store.read(manifest_in(checkpoint));
  if (!text) throw Damage(fmt::format("{} is missing", manifest_name));
  return parse_manifest(*text);
}

std::optional<Manifest> try_read_manifest(CatalogStore& store, int64_t number) {
  try {
    return read_manifest(store, checkpoint_name(number));
  } catch (const Damage&) {
    return std::nullopt;
  }
}

Manifest verify(CatalogStore& store, const std::string& checkpoint, bool thorough,
                const Retries& retries) {
  Manifest manifest;
  read_from(store.locate(checkpoint), retries, [&] {
    manifest = read_manifest(store, checkpoint);
    store.check(checkpoint, manifest.files, thorough);
  });
  return manifest;
}

Manifest verify(const fs::path& checkpoint, bool thorough) {
  FolderStore store(checkpoint);
  return verify(store, "", thorough);
}

fs::path download_checkpoint(CatalogStore& store, const std::string& checkpoint,
                             const fs::path& folder, const Retries& retries) {
  FolderStore local(folder);
  const std::string draft = fmt::format("{}download", pending_prefix);
  std::string name;
  read_from(store.locate(checkpoint), retries, [&] {
    local.remove(draft);
    fs::create_directories(folder / draft);
    // The manifest is sealed as it was written, so its own bytes are kept.
    store.download(checkpoint, std::vector<std::string>{manifest_name}, folder / draft);
    const Manifest manifest = read_manifest(local, draft);
    download_files(store, checkpoint, manifest.files, folder / draft);
    local.check(draft, manifest.files, true);
    local.write_text(draft + "/" + downloaded_marker, "");
    sync_folders(folder / draft);
    name = checkpoint_name(manifest.checkpoint.number);
    // Not `withdraw`, since a job that is using a damaged one is better off with this.
    local.remove(name);
    local.move(draft, name);
    os::sync(folder);
  });
  return folder / name;
}

}  // namespace oarlock::checkpoint

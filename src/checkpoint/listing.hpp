#pragma once

#include "checkpoint/retry.hpp"
#include "checkpoint/store.hpp"

// Looking at the checkpoints in a store, without changing it.
namespace oarlock::checkpoint {

/// Runs `read` with retries, and says in any error which checkpoint it was about. Damage and
/// NewerFormat keep their types, and a failure to read becomes a plain CheckpointError.
void read_from(const std::string& checkpoint, const Retries& retries,
               const std::function<void()>& read);

/// The numbers of the checkpoints, whatever their condition. In remote storage, some may be
/// unfinished.
std::set<int64_t> list_numbers(CatalogStore& store);

/// Whether a number from that list stands for a checkpoint that was committed.
bool is_committed(CatalogStore& store, int64_t number);

/// Whether a store has a committed checkpoint, itself or in one of a Trainer's runs.
bool holds_checkpoints(CatalogStore& store, const std::string& folder = "");

/// Throws Damage if it is missing.
Manifest read_manifest(CatalogStore& store, const std::string& checkpoint);
/// Nothing if it is missing or damaged.
std::optional<Manifest> try_read_manifest(CatalogStore& store, int64_t number);

/// Checks that the files have their sizes and, if `thorough`, their checksums. Throws as
/// `read_from` does.
Manifest verify(CatalogStore& store, const std::string& checkpoint, bool thorough,
                const Retries& retries = {});
Manifest verify(const fs::path& checkpoint, bool thorough);

/// Downloads and verifies a checkpoint, and puts it into `folder` under its own name, in place of
/// any that is there. Throws as `read_from` does.
fs::path download_checkpoint(CatalogStore& store, const std::string& checkpoint,
                             const fs::path& folder, const Retries& retries = {});

}  // namespace oarlock::checkpoint

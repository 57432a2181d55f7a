#include "worker/datasets.hpp"

#include <unistd.h>

#include "checkpoint/format/checksum.hpp"
#include "oarlock/worker.hpp"
#include "worker/session.hpp"
#include "worker/stages.hpp"

namespace oarlock::worker {
namespace {

/// No name that a program gives can begin so.
constexpr std::string_view unnamed_prefix = "/loader-";

using Cursors = std::map<std::string, std::shared_ptr<data::Cursor>>;

struct StagePlaces {
  Cursors cursors;
  /// Names that were opened before the stage began, and which it may give to other data.
  std::set<std::string> inherited;
  /// Loaded for datasets that are not open yet. A save passes them on.
  DataPositions waiting;
  bool is_own = false;
  /// Where the enclosing stage had got to.
  std::map<std::string, std::vector<DataPosition>> outer;
};

struct Places {
  std::mutex mutex;
  std::vector<StagePlaces> stages{1};
  /// Unnamed loaders that the ranks divide, by stage and key, in the order in which they were made.
  std::map<std::string, size_t> numbers;
};

Places& places() {
  // Never destroyed, since a static object's destructor may still save.
  static auto* all = new Places;
  return *all;
}

std::string key_of_slot(const std::string& key, size_t slot) {
  return slot == 0 ? key : fmt::format("{}/{}", key, slot + 1);
}

std::vector<DataPosition> take_slots(DataPositions& positions, const std::string& key) {
  std::vector<DataPosition> slots;
  while (auto saved = positions.extract(key_of_slot(key, slots.size()))) {
    slots.push_back(std::move(saved.mapped()));
  }
  return slots;
}

void note_changed(const std::string& key, bool is_own) {
  const std::string subject = key.starts_with(unnamed_prefix)
                                  ? "a loader's data"
                                  : fmt::format("dataset '{}'", key.substr(0, key.find('/')));
  const std::string change = subject + " or its order has changed since the checkpoint";
  if (is_own) {
    throw CheckpointError(change +
                          ", so the saved position means nothing in it; put the data and the seed "
                          "back, or read it from the beginning: give it a new name, or start a new "
                          "job with --from-checkpoint");
  }
  os::write_all(STDERR_FILENO,
                fmt::format("oarlock: {}, so it is read from the beginning\n", change));
}

/// An unnamed loader that has changed shows as one that was not saved, beside a saved position
/// that no loader has claimed. A program may also go on to new data, but not in mid-epoch.
void move_to_saved(StagePlaces& stage, const std::string& key, bool was_open_at_load) {
  const auto saved = take_slots(stage.waiting, key);
  const bool replaces_another =
      saved.empty() && key.starts_with(unnamed_prefix) && !stage.inherited.contains(key) &&
      std::ranges::any_of(stage.waiting, [&](const auto& entry) {
        const auto& [other, at] = entry;
        return other.starts_with(unnamed_prefix) && !stage.cursors.contains(other) &&
               (at.rows > 0 || (was_open_at_load && at.epoch > 0));
      });
  if (!stage.cursors.at(key)->restore(saved) || replaces_another) note_changed(key, stage.is_own);
}

data::Share share_of(const std::string& name, const Division& division) {
  if (!division.split) return {.even = false};
  const wire::Welcome& identity = Session::current().identity();
  if (identity.task.duty != Duty::ranked) {
    refuse("{} has no rank, and so no share of '{}'; pass split=False to read all of it",
           identity.task.name, name);
  }
  if (division.group) return {division.group->first, division.group->second, division.even};
  return {static_cast<uint64_t>(identity.task.rank), static_cast<uint64_t>(identity.world_size),
          division.even};
}

/// An unnamed loader goes by its number, so that ranks whose data differs are told so at once.
std::string name_for_controller(const std::string& key) {
  const std::string stage = current_stage();
  const std::string prefix = stage.empty() ? "" : stage + "/";
  if (!key.starts_with(unnamed_prefix)) return prefix + key;
  const std::scoped_lock lock(places().mutex);
  auto& numbers = places().numbers;
  const size_t number = numbers.try_emplace(prefix + key, numbers.size() + 1).first->second;
  return fmt::format("{}loader {}", prefix, number);
}

}  // namespace

std::shared_ptr<data::Cursor> open_cursor(const std::string& name, const std::string& contents,
                                          data::RowOrder order, const Division& division) {
  auto cursor = std::make_shared<data::Cursor>(contents, std::move(order),
                                               share_of(name.empty() ? "loader" : name, division));
  std::string key = name;
  if (name.empty()) {
    key = fmt::format("{}{:.8}", unnamed_prefix, checkpoint::checksum(cursor->fingerprint()));
  }
  if (division.split) {
    const std::string told = name_for_controller(key);
    Session::current().ask<wire::Done>(wire::TakeShare{told, cursor->fingerprint()});
    cursor->on_first_pass([told](const DataPosition& at) {
      Session::current().ask<wire::Done>(wire::TakeShare{
          told, at.fingerprint, fmt::format("row {} of epoch {}", at.rows, at.epoch)});
    });
  } else {
    key += "/whole";
  }

  const std::scoped_lock lock(places().mutex);
  StagePlaces& stage = places().stages.back();
  auto& known = stage.cursors[key];
  const bool was_inherited = stage.inherited.erase(key) > 0;
  if (known && known->divides_like(*cursor)) return known;
  if (known && !was_inherited) {
    refuse(
        "'{}' is already being read with other rows, another order, another group or another "
        "`even`; a checkpoint keeps one position for each name, so give this one its own",
        name.empty() ? "loader" : name);
  }
  known = cursor;
  move_to_saved(stage, key, false);
  return cursor;
}

std::string name_of_cursor(const data::Cursor& cursor) {
  const std::scoped_lock lock(places().mutex);
  for (const auto& [key, known] : places().stages.back().cursors) {
    if (known.get() == &cursor) return key;
  }
  refuse("this loader or shard was made in a stage that has ended; make it again");
}

void compare_with_other_ranks(const data::Cursor& cursor, const std::string& what,
                              const std::string& digest) {
  Session::current().ask<wire::Done>(wire::TakeShare{
      fmt::format("{} ({})", name_for_controller(name_of_cursor(cursor)), what), digest, {}, true});
}

DataPositions data_positions() {
  const std::scoped_lock lock(places().mutex);
  const StagePlaces& stage = places().stages.back();
  DataPositions positions = stage.waiting;
  for (const auto& [key, cursor] : stage.cursors) {
    const auto slots = cursor->positions();
    // The stage may yet give that name to other data.
    if (stage.inherited.contains(key) && slots[0] == DataPosition{cursor->fingerprint()}) continue;
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      positions[key_of_slot(key, slot)] = slots[slot];
    }
  }
  return positions;
}

void restore_positions(const DataPositions& positions, bool own) {
  const std::scoped_lock lock(places().mutex);
  StagePlaces& stage = places().stages.back();
  stage.waiting = positions;
  stage.is_own = own;
  for (const auto& [key, cursor] : stage.cursors) {
    const auto saved = positions.find(key);
    const bool is_for_later = saved != positions.end() && stage.inherited.contains(key) &&
                              saved->second.fingerprint != cursor->fingerprint();
    if (!is_for_later) move_to_saved(stage, key, true);
  }
}

void note_fresh_start() {
  const std::scoped_lock lock(places().mutex);
  for (const auto& [key, cursor] : places().stages.back().cursors) cursor->note_fresh_start();
}

void enter_stage_data() {
  const std::scoped_lock lock(places().mutex);
  StagePlaces inner{places().stages.back().cursors};
  for (const auto& [key, cursor] : inner.cursors) {
    inner.inherited.insert(key);
    inner.outer[key] = cursor->positions();
    cursor->restore({});
  }
  places().stages.push_back(std::move(inner));
}

void leave_stage_data() {
  const std::scoped_lock lock(places().mutex);
  auto& stages = places().stages;
  const StagePlaces inner = std::move(stages.back());
  stages.pop_back();
  StagePlaces& outer = stages.back();
  for (const auto& [key, slots] : inner.outer) outer.cursors.at(key)->restore(slots);
  // What the stage has made may be used after it, from the beginning.
  for (const auto& [key, cursor] : inner.cursors) {
    if (!outer.cursors.try_emplace(key, cursor).second) continue;
    outer.inherited.insert(key);
    cursor->restore({});
  }
}

std::string fetch_dataset(const std::string& name) {
  try {
    return Session::current().ask<wire::DatasetFetched>(wire::FetchDataset{name}).path;
  } catch (const CheckpointError& refusal) {
    refuse("cannot fetch dataset '{}' from the machine that started the job: {}", name,
           refusal.what());
  }
}

}  // namespace oarlock::worker

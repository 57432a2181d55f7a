#include "worker/datasets.hpp"

#include <unistd.h>

#include "oarlock/worker.hpp"
#include "worker/session.hpp"

namespace oarlock::worker {
namespace {

struct Places {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<data::Cursor>> cursors;
  /// Loaded for datasets that are not open yet. A save passes them on.
  DataPositions waiting;
};

Places& places() {
  // Never destroyed, since a static object's destructor may still save.
  static auto* all = new Places;
  return *all;
}

void move_to(data::Cursor& cursor, const std::string& name, const DataPosition& position) {
  if (cursor.restore(position)) return;
  os::write_all(
      STDERR_FILENO,
      fmt::format("oarlock: dataset '{}' or its order has changed since the checkpoint, so it is "
                  "read from the beginning\n",
                  name));
}

}  // namespace

std::shared_ptr<data::Cursor> open_cursor(const std::string& name, const std::string& contents,
                                          data::RowOrder order, bool split, bool even) {
  Session& session = Session::current();
  const wire::Welcome& identity = session.identity();
  data::Share share{.even = false};
  if (split) {
    if (identity.task.duty != Duty::ranked) {
      refuse("{} has no rank, and so no share of '{}'; pass split=False to read all of it",
             identity.task.name, name);
    }
    share = {static_cast<uint64_t>(identity.task.rank), static_cast<uint64_t>(identity.world_size),
             even};
  }
  auto cursor = std::make_shared<data::Cursor>(contents, std::move(order), share);
  if (split) {
    session.ask<wire::Done>(wire::TakeShare{name, cursor->position().fingerprint});
    cursor->before_first_batch([name](const DataPosition& at) {
      Session::current().ask<wire::Done>(wire::TakeShare{
          name, at.fingerprint, fmt::format("row {} of epoch {}", at.rows, at.epoch)});
    });
  }

  const std::string key = split ? name : name + "/whole";
  const std::scoped_lock lock(places().mutex);
  auto& known = places().cursors[key];
  if (known && !known->divides_like(*cursor)) {
    refuse(
        "'{}' is already being read with other rows, another order or another `even`; a "
        "checkpoint keeps one position for each name, so give this one its own",
        name);
  }
  if (known) return known;
  if (const auto saved = places().waiting.extract(key)) move_to(*cursor, name, saved.mapped());
  return known = cursor;
}

DataPositions data_positions() {
  const std::scoped_lock lock(places().mutex);
  DataPositions positions = places().waiting;
  for (const auto& [name, cursor] : places().cursors) positions[name] = cursor->position();
  return positions;
}

void restore_positions(const DataPositions& positions) {
  // An evaluator loads what others have saved, and their place is not its own.
  if (Session::current().identity().task.duty != Duty::ranked) return;
  const std::scoped_lock lock(places().mutex);
  places().waiting = positions;
  for (const auto& [name, cursor] : places().cursors) {
    if (const auto saved = places().waiting.extract(name)) move_to(*cursor, name, saved.mapped());
  }
}

void end_used_up_epochs() {
  const std::scoped_lock lock(places().mutex);
  for (const auto& [name, cursor] : places().cursors) cursor->end_epoch_if_used_up();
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

#include "worker/stages.hpp"

#include <atomic>
#include <mutex>

#include "oarlock/worker.hpp"
#include "worker/datasets.hpp"

namespace oarlock::worker {
namespace {

constexpr size_t longest_stage_name = 200;

struct Stage {
  std::string path;
  /// A bit for each family of forms.
  unsigned forms_saved = 0;
  unsigned forms_loaded_first = 0;
};

struct Stages {
  std::mutex mutex;
  std::vector<Stage> open{1};
  std::set<std::string> entered;
};

// Spares a report the lock in a program that has no stages.
std::atomic<bool> has_stages;

Stages& stages() {
  // Never destroyed, since a static object's destructor may still save.
  static auto* all = new Stages;
  return *all;
}

unsigned bit_of(SaveForm form) { return 1U << static_cast<unsigned>(family_of(form)); }

}  // namespace

std::string current_stage() {
  if (!has_stages) return {};
  const std::scoped_lock lock(stages().mutex);
  return stages().open.back().path;
}

void enter_stage(const std::string& name) {
  if (name.empty() || name.size() > longest_stage_name || name == "step") {
    refuse("a stage's name must have 1 to {} characters, and not be 'step'", longest_stage_name);
  }
  const std::string outer = current_stage();
  const std::string path = outer.empty() ? name : outer + "/" + name;
  {
    const std::scoped_lock lock(stages().mutex);
    if (!stages().entered.insert(path).second) {
      refuse(
          "the program has already been in stage '{}', and would go on from the checkpoint that it "
          "saved there; give each stage a name of its own",
          path);
    }
    stages().open.push_back({path});
    has_stages = true;
  }
  enter_stage_data();
}

void leave_stage() {
  {
    const std::scoped_lock lock(stages().mutex);
    if (stages().open.size() == 1) refuse("no stage is open");
    stages().open.pop_back();
  }
  leave_stage_data();
}

// A restart has one checkpoint, so one of the two loads would fail, perhaps days from now.
void note_save(SaveForm form) {
  const std::scoped_lock lock(stages().mutex);
  Stage& stage = stages().open.back();
  const unsigned wanted = stage.forms_loaded_first;
  if ((wanted & bit_of(form)) != 0 && (stage.forms_saved & wanted & ~bit_of(form)) != 0) {
    throw CheckpointError(
        "this program loads and saves checkpoints in two forms, but a restart gets only the newest "
        "checkpoint; save everything in one call, with oarlock.per_rank(value) for what differs "
        "between ranks");
  }
  stage.forms_saved |= bit_of(form);
}

bool note_load(SaveForm form, bool meant) {
  const std::scoped_lock lock(stages().mutex);
  Stage& stage = stages().open.back();
  if (stage.forms_saved == 0) {
    stage.forms_loaded_first |= bit_of(form);
    return false;
  }
  if (!meant && stage.path.empty() && stage.forms_loaded_first != 0) {
    throw CheckpointError(
        "this task has loaded and saved, and now loads again, so a second training run would go on "
        "from the end of the first; put each run in `with oarlock.stage(name):`, or ask for what "
        "was just saved with load_checkpoint(newest=True)");
  }
  return true;
}

}  // namespace oarlock::worker

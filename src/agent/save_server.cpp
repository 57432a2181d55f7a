#include "agent/save_server.hpp"

namespace oarlock::agent {
namespace {

/// How many of a task's saves may wait for their commits.
constexpr size_t most_outstanding = 4;
/// Far longer than the controller takes to release a save that every rank has replaced.
constexpr Seconds spill_delay{1};

}  // namespace

SaveServer::SaveServer(link::Loop& loop, Uplink& uplink, SaveBuffers& buffers, Depot& depot,
                       const Prepare& plan, const link::Handler& on_idle)
    : uplink_(uplink), buffers_(buffers), plan_(plan), writer_(loop, uplink, depot, plan, on_idle) {
  for (const auto& task : plan.tasks) tasks_.try_emplace(task.id, loop);
  std::erase_if(buffers_, [&](const auto& entry) { return !tasks_.contains(entry.first); });
  for (auto& [task, slots] : buffers_) {
    for (auto& slot : slots) slot.use = SlotUse::free;
  }
}

SaveId SaveServer::next_save(int task, SaveForm form) {
  const SaveForm call = form == SaveForm::pieces ? SaveForm::state : form;
  return {plan_.attempt, form, form == SaveForm::lone_folder ? task : 0,
          ++tasks_.at(task).calls[call], plan_.controller};
}

void SaveServer::serve(Caller& caller, const wire::SkipSave& request) {
  const int task = caller.task->task().id;
  SaveMade made{plan_.attempt, task, next_save(task, request.form),
                request.abandoned ? Contribution::abandoned : Contribution::none};
  made.stage = request.stage;
  made.rank_state = request.rank_state;
  uplink_.tell(std::move(made));
}

void SaveServer::serve(Caller& caller, const wire::BeginSave& request) {
  const int task = caller.task->task().id;
  tasks_.at(task).waiting.emplace_back(&caller, request);
  grant_waiting(task);
}

void SaveServer::grant_waiting(int task) {
  TaskSaves& saves = tasks_.at(task);
  while (!saves.waiting.empty()) {
    // The first slot whenever it is free: a task whose writes keep up then needs only one copy.
    const auto slots = std::span(buffers_[task]).first(plan_.run.persist_every ? 3 : 2);
    const auto free = std::ranges::find(slots, SlotUse::free, &SaveSlot::use);
    if (!saves.failure && (free == slots.end() || saves.outstanding.size() >= most_outstanding)) {
      if (!saves.spill.pending())
        saves.spill.after(spill_delay, [this, task] { spill_oldest(task); });
      return;
    }
    saves.spill.cancel();
    const auto [caller, request] = saves.waiting.front();
    saves.waiting.pop_front();
    if (const auto failure = std::exchange(saves.failure, std::nullopt)) {
      serve(*caller, wire::SkipSave{request.form, true});
      caller->channel.tell(wire::Refused{*failure});
    } else {
      grant(*caller, request, static_cast<int>(free - slots.begin()));
    }
  }
}

// A task that is far ahead of another rank must neither wait for it nor lose its older parts.
void SaveServer::spill_oldest(int task) {
  auto& slots = buffers_[task];
  if (std::ranges::count(slots, SlotUse::writing, &SaveSlot::use) > 0) return;
  for (const int slot : tasks_.at(task).made) {
    if (slots[slot].use == SlotUse::kept)
      return obey(PersistSave{plan_.attempt, task, slots[slot].save});
  }
}

void SaveServer::grant(Caller& caller, const wire::BeginSave& request, int slot) {
  const int task = caller.task->task().id;
  SaveSlot& room = buffers_[task][slot];
  room.use = SlotUse::filling;
  room.save = next_save(task, request.form);
  room.size = 0;
  tasks_.at(task).filling[slot] = {&caller, request.size};
  if (is_folder(request.form)) {
    return writer_.make_folder(
        room.save, task,
        caller.lifetime.guard([this, &caller, slot](const fs::path& folder, const auto& failure) {
          if (failure) return refuse_grant(caller, slot, *failure);
          caller.channel.tell(wire::SaveGranted{.slot = slot, .folder = folder});
        }));
  }
  try {
    room.make_room(request.size);
    caller.channel.tell(wire::SaveGranted{slot, room.memory_id, room.mapping->bytes().size()}, {},
                        copy_to_pass(room.memory));
  } catch (const std::system_error& error) {
    refuse_grant(caller, slot, error.what());
  }
}

void SaveServer::refuse_grant(Caller& caller, int slot, const std::string& reason) {
  caller.channel.tell(wire::Refused{"cannot save a checkpoint: " + reason});
  wire::EndSave unfilled{.slot = slot, .keep = false};
  serve(caller, unfilled);
}

void SaveServer::serve(Caller& caller, wire::EndSave& request) {
  const int task = caller.task->task().id;
  TaskSaves& saves = tasks_.at(task);
  const auto filled = saves.filling.extract(request.slot);
  if (filled.empty()) return;
  SaveSlot& slot = buffers_[task][request.slot];
  uplink_.tell(SaveMade{plan_.attempt, task, slot.save,
                        request.keep ? Contribution::part : Contribution::abandoned,
                        std::move(request.scores), request.pickled, 0, std::move(request.datasets),
                        request.limit, std::move(request.stage), std::move(request.rank_state),
                        std::move(request.told_scores), request.needs_same_ranks});
  const bool has_folder = is_folder(slot.save.form);
  if (!request.keep) {
    if (has_folder) writer_.drop_folder(slot.save, task);
    slot.use = SlotUse::free;
    return grant_waiting(task);
  }
  slot.size = has_folder ? 0 : filled.mapped().size;
  if (has_folder) {
    slot.use = request.finished ? SlotUse::ready : SlotUse::unfinished;
    // A folder, such as an export, does not replace a state, which cannot be committed after it.
    if (!saves.made.empty()) {
      obey(PersistSave{plan_.attempt, task, buffers_[task][saves.made.back()].save});
    }
  } else {
    slot.use = plan_.run.persist_every ? SlotUse::kept : SlotUse::ready;
  }
  saves.made.push_back(request.slot);
  saves.outstanding.insert(slot.save);
  write_ready(task);
}

void SaveServer::serve(Caller& caller, const wire::FinishFolder& request) {
  const int task = caller.task->task().id;
  if (std::ranges::count(tasks_.at(task).made, request.slot) == 0) return;
  SaveSlot& slot = buffers_[task][request.slot];
  if (slot.use != SlotUse::unfinished) return;
  if (request.failure) {
    fail_folder(task, request.slot, *request.failure);
  } else {
    slot.use = SlotUse::ready;
  }
  write_ready(task);
  grant_waiting(task);
}

void SaveServer::fail_folder(int task, int slot, const std::string& failure) {
  SaveSlot& room = buffers_[task][slot];
  room.use = SlotUse::free;
  std::erase(tasks_.at(task).made, slot);
  writer_.drop_folder(room.save, task);
  uplink_.tell(PartWritten{plan_.attempt, task, room.save, {}, failure});
}

void SaveServer::write_ready(int task) {
  auto& made = tasks_.at(task).made;
  // A later save must not be committed before an earlier one, and pass for the older.
  for (auto next = made.begin(); next != made.end();) {
    SaveSlot& slot = buffers_[task][*next];
    if (slot.use == SlotUse::unfinished) return;
    if (slot.use != SlotUse::ready) {
      ++next;
      continue;
    }
    next = made.erase(next);
    slot.use = SlotUse::writing;
    const auto then = [this, &slot, task](PartWritten written) {
      slot.use = SlotUse::free;
      uplink_.tell(std::move(written));
      grant_waiting(task);
    };
    is_folder(slot.save.form) ? writer_.write_folder(slot.save, task, then)
                              : writer_.write_image(slot.save, task, slot.mapping, slot.size, then);
  }
}

void SaveServer::obey(const PersistSave& order) {
  if (!tasks_.contains(order.task)) return;
  for (auto& slot : buffers_[order.task]) {
    if (slot.use == SlotUse::kept && slot.save == order.save) slot.use = SlotUse::ready;
  }
  write_ready(order.task);
}

void SaveServer::obey(const SaveReleased& released) {
  if (!tasks_.contains(released.task)) return;
  TaskSaves& saves = tasks_.at(released.task);
  saves.outstanding.erase(released.save);
  if (released.failure) saves.failure = released.failure;
  std::erase_if(saves.made, [&](int index) {
    SaveSlot& slot = buffers_[released.task][index];
    if (slot.use != SlotUse::kept || slot.save != released.save) return false;
    slot.use = SlotUse::free;
    return true;
  });
  grant_waiting(released.task);
}

void SaveServer::on_caller_gone(Caller& caller) {
  TaskSaves& saves = tasks_.at(caller.task->task().id);
  std::erase_if(saves.waiting, [&](const auto& entry) { return entry.first == &caller; });
  for (int slot = 0; slot < wire::buffers_per_task; ++slot) {
    wire::EndSave unfinished{.slot = slot, .keep = false};
    if (saves.filling.contains(slot) && saves.filling[slot].caller == &caller) {
      serve(caller, unfinished);
    }
  }
}

bool SaveServer::finish_writing() {
  for (auto& [task, saves] : tasks_) {
    for (const int index : std::vector(saves.made)) {
      SaveSlot& slot = buffers_[task][index];
      if (slot.use == SlotUse::kept) slot.use = SlotUse::ready;
      if (slot.use == SlotUse::unfinished)
        fail_folder(task, index, "it ended before its files were written");
    }
    write_ready(task);
  }
  return !writer_.busy();
}

std::vector<SaveId> SaveServer::held() const {
  std::vector<SaveId> saves;
  for (const auto& [task, slots] : buffers_) {
    for (const auto& slot : slots) {
      if (slot.size != 0) saves.push_back(slot.save);
    }
  }
  return saves;
}

}  // namespace oarlock::agent

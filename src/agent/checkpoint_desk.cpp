#include "agent/checkpoint_desk.hpp"

#include "checkpoint/staging.hpp"

namespace oarlock::agent {

CheckpointDesk::CheckpointDesk(link::Loop& loop, Uplink& uplink, SaveBuffers& buffers, Depot& depot,
                               link::Errands& writes, const Prepare& plan)
    : uplink_(uplink),
      buffers_(buffers),
      depot_(depot),
      writes_(writes),
      plan_(plan),
      fetches_(loop) {
  for (const auto& task : plan.tasks) tasks_[task.id];
  std::erase_if(buffers_, [&](const auto& entry) { return !tasks_.contains(entry.first); });
  for (auto& [task, slots] : buffers_) {
    for (auto& slot : slots) {
      slot.busy = false;
      slot.readers = 0;
    }
  }
}

SaveId CheckpointDesk::next_save(int task, SaveForm form) {
  return {plan_.attempt, form, form == SaveForm::lone_folder ? task : 0,
          ++tasks_[task].calls[form]};
}

void CheckpointDesk::serve(Caller& caller, const wire::SkipSave& request) {
  const int task = caller.task->task().id;
  uplink_.tell(SaveMade{plan_.attempt, task, next_save(task, request.form),
                        request.abandoned ? Contribution::abandoned : Contribution::none});
}

void CheckpointDesk::serve(Caller& caller, const wire::BeginSave& request) {
  const int task = caller.task->task().id;
  tasks_[task].waiting.emplace_back(&caller, request);
  grant_waiting(task);
}

void CheckpointDesk::grant_waiting(int task) {
  TaskSaves& saves = tasks_[task];
  while (!saves.waiting.empty()) {
    // The first slot whenever it is free: a task whose writes keep up then needs only one copy.
    auto& slots = buffers_[task];
    const auto* free = std::ranges::find_if(
        slots, [](const SaveSlot& slot) { return !slot.busy && slot.readers == 0; });
    if (free == slots.end() && !saves.failure) return;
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

void CheckpointDesk::grant(Caller& caller, const wire::BeginSave& request, int slot) {
  const int task = caller.task->task().id;
  SaveSlot& room = buffers_[task][slot];
  room.save = next_save(task, request.form);
  room.size = 0;
  try {
    if (is_folder(request.form)) {
      const fs::path folder =
          (depot_.staging(plan_.run, room.save) / checkpoint::part_folder(task)).parent_path();
      fs::create_directories(folder);
      caller.channel.tell(wire::SaveGranted{.slot = slot, .folder = folder});
    } else {
      room.make_room(request.size);
      caller.channel.tell(wire::SaveGranted{slot, room.mapping->bytes().size()}, {},
                          copy_to_pass(room.memory));
    }
  } catch (const std::system_error& error) {
    uplink_.tell(SaveMade{plan_.attempt, task, room.save, Contribution::abandoned});
    return caller.channel.tell(
        wire::Refused{fmt::format("cannot save a checkpoint: {}", error.what())});
  }
  room.busy = true;
  tasks_[task].filling[slot] = {&caller, request.size};
}

void CheckpointDesk::serve(Caller& caller, wire::EndSave& request) {
  const int task = caller.task->task().id;
  const auto filled = tasks_[task].filling.extract(request.slot);
  if (filled.empty()) return;
  SaveSlot& slot = buffers_[task][request.slot];
  uplink_.tell(SaveMade{
      plan_.attempt, task, slot.save, request.keep ? Contribution::part : Contribution::abandoned,
      std::move(request.scores), request.pickled, 0, std::move(request.datasets)});
  if (request.keep) {
    slot.size = filled.mapped().size;
    return write_part(task, slot);
  }
  slot.busy = false;
  grant_waiting(task);
}

void CheckpointDesk::write_part(int task, SaveSlot& slot) {
  const auto part = std::make_shared<PartWritten>(PartWritten{plan_.attempt, task, slot.save});
  writes_.add(
      [&depot = depot_, run = plan_.run, part, mapping = slot.mapping,
       size = slot.size](const std::stop_token& stop) {
        part->files = is_folder(part->save.form)
                          ? depot.store_folder(run, part->save, part->task, stop)
                          : std::vector{depot.store_image(run, part->save, part->task,
                                                          mapping->text().substr(0, size), stop)};
      },
      [this, &slot, part](std::optional<std::string> failure) {
        slot.busy = false;
        part->failure = std::move(failure);
        uplink_.tell(*part);
        grant_waiting(part->task);
      });
}

void CheckpointDesk::obey(const SaveFailed& failed) {
  if (!tasks_.contains(failed.task)) return;
  tasks_[failed.task].failure = failed.reason;
  grant_waiting(failed.task);
}

void CheckpointDesk::serve(Caller& caller, const wire::Load& request) {
  loads_[++loads_asked_] = {&caller, request};
  uplink_.tell(
      CheckpointWanted{plan_.attempt, caller.task->task().id, loads_asked_, request.only_wait});
}

void CheckpointDesk::obey(const CheckpointGiven& given) {
  if (!loads_.contains(given.request)) return;
  const auto [caller, request] = loads_.at(given.request);
  const int task = caller->task->task().id;
  const auto answer = [this, id = given.request](const wire::ToTask& message) {
    if (const auto asked = loads_.extract(id)) asked.mapped().first->channel.tell(message);
  };
  if (given.failure) {
    // Told now, so the task's next save need not say it again.
    tasks_[task].failure.reset();
    return answer(wire::Refused{*given.failure});
  }
  const auto loaded =
      std::make_shared<wire::Loaded>(wire::Loaded{given.checkpoint, plan_.run.trust});
  if (!given.checkpoint || request.only_wait) return answer(*loaded);
  if (lend_memory(*caller, request, *loaded)) {
    loads_.erase(given.request);
    return;
  }
  fetches_.add(
      [&depot = depot_, loaded, part = request.part, task](const std::stop_token& stop) {
        loaded->checkpoint->path = depot.fetch(*loaded->checkpoint, part, task, stop);
      },
      [answer, loaded](const std::optional<std::string>& failure) {
        failure ? answer(wire::Refused{
                      fmt::format("cannot fetch {}: {}", loaded->checkpoint->path, *failure)})
                : answer(*loaded);
      });
}

bool CheckpointDesk::lend_memory(Caller& caller, const wire::Load& request, wire::Loaded loaded) {
  if (!loaded.checkpoint->own || !request.part || !buffers_.contains(*request.part)) return false;
  for (auto& slot : buffers_[*request.part]) {
    if (slot.size == 0 || slot.save != loaded.checkpoint->info.save) continue;
    ++slot.readers;
    lent_[&caller] = {*request.part, &slot};
    loaded.size_in_memory = slot.size;
    caller.channel.tell(loaded, {}, copy_to_pass(slot.memory));
    return true;
  }
  return false;
}

void CheckpointDesk::serve(Caller& caller, const wire::LoadFinished& /*request*/) {
  const auto loan = lent_.extract(&caller);
  if (loan.empty()) return;
  --loan.mapped().second->readers;
  grant_waiting(loan.mapped().first);
}

void CheckpointDesk::serve(Caller& caller, const wire::FetchDataset& request) {
  const auto path = std::make_shared<fs::path>();
  fetches_.add(
      [&depot = depot_, run = plan_.run, request, path](const std::stop_token& stop) {
        *path = depot.fetch_dataset(run, request.dataset, stop);
      },
      [&caller, alive = caller.lifetime.watch(), path](const std::optional<std::string>& failure) {
        if (alive.expired()) return;
        failure ? caller.channel.tell(wire::Refused{*failure})
                : caller.channel.tell(wire::DatasetFetched{*path});
      });
}

void CheckpointDesk::on_caller_gone(Caller& caller) {
  TaskSaves& saves = tasks_[caller.task->task().id];
  std::erase_if(saves.waiting, [&](const auto& entry) { return entry.first == &caller; });
  std::erase_if(loads_, [&](const auto& entry) { return entry.second.first == &caller; });
  serve(caller, wire::LoadFinished{});
  for (int slot = 0; slot < wire::buffers_per_task; ++slot) {
    wire::EndSave unfinished{.slot = slot, .keep = false};
    if (saves.filling.contains(slot) && saves.filling[slot].caller == &caller) {
      serve(caller, unfinished);
    }
  }
}

std::vector<SaveId> CheckpointDesk::held() const {
  std::vector<SaveId> saves;
  for (const auto& [task, slots] : buffers_) {
    for (const auto& slot : slots) {
      if (slot.size != 0) saves.push_back(slot.save);
    }
  }
  return saves;
}

}  // namespace oarlock::agent

#pragma once

#include <string>

#include "model/checkpoint.hpp"

// The part of the program that this process is in, and the saves and loads that it has made there.
namespace oarlock::worker {

/// The names of the stages that are open, joined by '/'. Empty outside any.
std::string current_stage();
/// Throws if this process has been in that stage before.
void enter_stage(const std::string& name);
void leave_stage();

/// Throws if the program would ask for two forms after a restart.
void note_save(SaveForm form);
/// Returns whether the stage has saved, in which case the load is of its newest checkpoint. Throws
/// if the load looks like the start of a second training run, unless it is `meant` to get that.
bool note_load(SaveForm form, bool meant);

}  // namespace oarlock::worker

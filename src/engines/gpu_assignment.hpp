#pragma once

#include "model/placement.hpp"

namespace oarlock::engines {

/// How much of each GPU is free, from 0 to 1, in the order of the devices.
using FreeGpus = std::vector<std::pair<std::string, double>>;

/// A slot for every task of the job, in the order of the roles, with no GPUs yet.
std::vector<Slot> all_slots(const JobSpec& spec);

/// Gives one host's slots their GPUs. Tasks that ask for part of a GPU share one. Returns nothing
/// if the GPUs do not suffice.
std::optional<std::vector<Slot>> assign_gpus(const JobSpec& spec, std::vector<Slot> slots,
                                             FreeGpus free);

/// The same on an idle host. Refuses slots that could never fit.
std::vector<Slot> assign_idle_gpus(const JobSpec& spec, const std::vector<Slot>& slots,
                                   const std::vector<std::string>& devices, std::string_view host);

}  // namespace oarlock::engines

#pragma once

#include "model/placement.hpp"

namespace oarlock::engines {

/// How much of each GPU is free, from 0 to 1, in the order of the devices.
using FreeGpus = std::vector<std::pair<std::string, double>>;

/// A slot for every task of the job on one host. Tasks that ask for part of a GPU share one.
/// Returns nothing if the GPUs do not suffice.
std::optional<std::vector<Slot>> assign_gpus(const JobSpec& spec, FreeGpus free);

/// The same on an idle machine. Refuses a job that could never fit.
std::vector<Slot> assign_all_gpus(const JobSpec& spec, const std::vector<std::string>& devices);

}  // namespace oarlock::engines

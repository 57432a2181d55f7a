#pragma once

#include "spec/options.hpp"

namespace oarlock {

/// The first host of a list such as "gpu[07-09,12],login1".
std::string first_slurm_host(std::string_view list);

/// What a step of several srun tasks implies for the options that `given` leaves open. Each of
/// srun's tasks counts as one node.
std::vector<Setting> slurm_defaults(const std::map<std::string, std::string>& environment,
                                    std::span<const Setting> given);

}  // namespace oarlock

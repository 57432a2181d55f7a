#pragma once

#include "wire/ray_messages.hpp"

namespace oarlock::engines {

/// What one task asks of Ray.
wire::Bundle bundle_for(const Resources& resources);

/// Compares the request with what the cluster has, and names what does not fit.
std::string explain_wait(const JobSpec& spec, const wire::GroupPending& cluster);

/// No more than this many workers fit beside the job's other tasks. Ray does not say on which
/// nodes the free resources are, so fewer may.
int workers_that_fit(const JobSpec& spec, const wire::GroupPending& cluster);

}  // namespace oarlock::engines

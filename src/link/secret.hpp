#pragma once

#include "spec/job_spec.hpp"

namespace oarlock::link {

/// The secret that a job's hosts share, from --secret-file or OARLOCK_SECRET. Refuses to do
/// without one. The variable is wiped, so that neither `ps` nor any task shows it.
const std::string& shared_secret(const ClusterSpec& cluster);

}  // namespace oarlock::link

#pragma once

#include <sys/types.h>

namespace oarlock::probe {

/// The first byte of each entry in the probe's log. A name or a path follows, and then a zero.
enum class Event : char {
  /// With no name if any may have been: by native code that uses `environ`, or by a child process.
  read_variable = 'r',
  changed_variable = 'c',
  read_working_folder = 'w',
  looked_at_file = 'f',
  made_file = 'm',
  /// Memory that can be written and that forks share, as that of a lock between processes is.
  shared_memory = 's',
};

}  // namespace oarlock::probe

#define OARLOCK_EXPORTED extern "C" __attribute__((visibility("default")))

OARLOCK_EXPORTED void oarlock_record_events(bool on);
/// Empties the log, whose contents stay valid until the next event. Returns -1 if it overflowed.
OARLOCK_EXPORTED ssize_t oarlock_take_events(const char** start);

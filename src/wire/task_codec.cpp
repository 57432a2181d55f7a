#include "wire/codec.hpp"
#include "wire/task_messages.hpp"

namespace oarlock::wire {

OARLOCK_CODEC(FromTask)
OARLOCK_CODEC(ToTask)

}  // namespace oarlock::wire

#include "wire/codec.hpp"
#include "wire/task_messages.hpp"

namespace oarlock::wire {

OARLOCK_CODEC(FromTask)
OARLOCK_CODEC(ToTask)
OARLOCK_CODEC(FromInterpreter)
OARLOCK_CODEC(ToInterpreter)

}  // namespace oarlock::wire

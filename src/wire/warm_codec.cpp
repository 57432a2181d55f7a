#include "wire/codec.hpp"
#include "wire/warm_messages.hpp"

namespace oarlock::wire {

OARLOCK_CODEC(FromInterpreter)
OARLOCK_CODEC(ToInterpreter)
OARLOCK_CODEC(KeptAgentMessage)

}  // namespace oarlock::wire

#include "model/messages.hpp"
#include "wire/codec.hpp"

namespace oarlock::wire {

OARLOCK_CODEC(ToAgent)
OARLOCK_CODEC(FromAgent)

}  // namespace oarlock::wire

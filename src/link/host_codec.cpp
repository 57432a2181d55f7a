#include "wire/codec.hpp"
#include "wire/ray_messages.hpp"

// Here, and not beside the other codecs, so that the worker library is without them.
namespace oarlock::wire {

OARLOCK_CODEC(ToJoiningAgent)
OARLOCK_CODEC(FromJoiningAgent)
OARLOCK_CODEC(FileMessage)
OARLOCK_CODEC(ToRay)
OARLOCK_CODEC(FromRay)

}  // namespace oarlock::wire

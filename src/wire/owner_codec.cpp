#include "wire/codec.hpp"
#include "wire/owner_messages.hpp"

namespace oarlock::wire {

OARLOCK_CODEC(FromOwner)
OARLOCK_CODEC(ToOwner)

}  // namespace oarlock::wire

#pragma once

// The warm interpreter includes the checksums under this name.
#include "checkpoint/format/checksum.hpp"

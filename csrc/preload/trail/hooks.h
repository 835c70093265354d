// The wrappers that only GPUSHIM_LOCATE installs.
#pragma once

#include <span>

#include "preload/loader/hooks.h"

namespace gpushim::trail {

// A driver without an error log shows a fault only in what its calls return, so there synchronisation is wrapped too.
std::span<const loader::Hook> hooks(bool with_synchronisation);

}  // namespace gpushim::trail

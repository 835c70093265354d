// The wrappers of the driver's functions. attach.h has the overview.
#pragma once

#include "preload/loader/hooks.h"

namespace gpushim::driver {

using loader::Hook;

// A hook's original is 0 when the latest driver lacks the function.
std::span<const Hook> hooks();

// Has the resolver give these wrappers as well.
void substitute_too(std::span<const Hook> more);

// Calls from this range are the driver's own, and pass straight through.
void set_driver_range(uintptr_t start, uintptr_t end);

}  // namespace gpushim::driver

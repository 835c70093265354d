// Ends a split by pointing the whole allocation family, in every object of a load, at the process's allocator.
//
// Dropping RTLD_DEEPBIND would rebind other symbols too, and routing each free to the block's owner fails on realloc.
#pragma once

#include "preload/allocator/splits.h"

namespace gpushim::guards {

// Nothing if no constructor of the load can have allocated yet.
Error why_too_late(const loader::Load& load, Heaps& heaps);

// Why rebinding could break code that works. Nothing when it is safe as far as can be seen.
Error healing_hazard(const loader::Load& load, const std::vector<Split>& splits, Heaps& heaps);

// All or nothing. Returns whether it was done.
bool heal(const loader::Load& load, Heaps& heaps);

}  // namespace gpushim::guards

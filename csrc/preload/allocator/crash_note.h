#pragma once

#include "preload/allocator/splits.h"

namespace gpushim::guards {

// From now on, a crash that this split explains prints the split as its cause, and then takes its course.
// crash_handlers.h says which crashes can be seen.
void note_crashes(const Split& split, const Finding& finding, const loader::Objects& process);

// For an object that has been unloaded, whose addresses may go to another.
void forget_crashes_in(const loader::Object& object);

}  // namespace gpushim::guards

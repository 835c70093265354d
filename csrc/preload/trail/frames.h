// The calling thread's Python frames, read from the interpreter's own structures. That needs no GIL, since only this
// thread changes them, and it is here. No Python code runs.
#pragma once

#include <optional>

#include "formats/trail/layout.h"

namespace gpushim::trail {

// Looks for a CPython whose layout is known. Call it inside shielded(), once there is a trail.
void find_python();

// Nothing if the thread has no frames. 0 if it has, and they cannot be stored.
std::optional<StackId> current_stack();

}  // namespace gpushim::trail

#pragma once

#include "guards/allocator/splits.h"

namespace gpushim::guards {

// From now on, a crash inside either of the split's allocators prints one line that names the split, and then takes its
// course. Only the first split of a process is kept.
//
// The handlers go in now and not at start-up, both because a healthy process must have none and because Julia would
// replace them.
void note_crashes(const Split& split, const Finding& finding);

}  // namespace gpushim::guards

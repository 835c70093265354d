// GPUSHIM_HEAL=libraries, inside the job.
//
// Before each dlopen the core walks the load. If some library in it has a rival, the explainer plans the repair, and
// the core opens the planned files by path. The real dlopen then finds their sonames taken, and searches no further.
// A substitute is never unloaded. A function that the program fetches with dlsym is not seen as a need.
#pragma once

#include <cstdint>

namespace gpushim::guards {

// Returns the name to give to the real dlopen. Call it outside the shield: it runs libraries' constructors.
const char* heal_load(const char* name, int flags, uintptr_t caller);

// As the program starts: records what `gpushim run` has healed, and takes those files out of LD_PRELOAD.
void finish_healed_start();

}  // namespace gpushim::guards

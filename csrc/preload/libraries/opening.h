// A call of dlopen in this process, as a walk needs it. What is loaded is read from memory, through the loader's own
// list, which also has the libraries that never called the load hook.
#pragma once

#include "model/loads/walk.h"

namespace gpushim::guards {

// Libraries' needs and run paths matter only to the search for a bare name, and are slow to copy at every load.
loads::Opening describe_opening(const char* name, int flags, uintptr_t caller, bool with_needs);

}  // namespace gpushim::guards

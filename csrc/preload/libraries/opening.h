// A call of dlopen in this process, as a walk needs it. What is loaded is read from memory, through the loader's own
// list, which also has the libraries that never called the load hook.
#pragma once

#include "model/loads/walk.h"

namespace gpushim::guards {

// Calls `use` with one whose process is this one, as it is now. The rest is for `use` to fill in.
void with_opening(const std::function<void(loads::Opening&)>& use);

}  // namespace gpushim::guards

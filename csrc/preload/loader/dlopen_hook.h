// The dlopen hook: how the core learns of the loads that fail, for which the load hook never runs.
//
// dlopen searches the run path of whichever file its return address is in. So the hook notes the name, and then jumps
// to the real function, which returns straight to the program. The result is never seen. dlerror is wrapped as well,
// and gives the loader's complaint whenever the program asks for it.
#pragma once

#include "preload/loader/load_hook.h"

namespace gpushim::loader {

// Call it for each load. It installs the hooks once some object may call dlopen, so most small programs pay nothing.
void hook_dlopen(const Load& load, std::span<const Listener* const> listeners);

}  // namespace gpushim::loader

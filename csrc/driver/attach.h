// Hooks the driver when it is loaded, by rewriting its symbol table in memory.
//
// Every copy of the CUDA runtime, static ones too, ends at the driver, by dlsym, by its resolver or by linking.
// Wrapping the runtime's own symbols misses most of them.
#pragma once

#include "loader/load_hook.h"

namespace gpushim::driver {

const loader::Listener& attacher();

// Raises late-attach if the host has by now initialised the driver behind the hooks' back. Not for use in a hook.
void check_late_attach();

}  // namespace gpushim::driver

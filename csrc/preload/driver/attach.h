// Hooks the driver when it is loaded, by rewriting its symbol table in memory.
//
// Every copy of the CUDA runtime, static ones too, ends at the driver, by dlsym, by its resolver or by linking.
// Wrapping the runtime's own symbols misses most of them.
#pragma once

#include "preload/loader/load_hook.h"

namespace gpushim::driver {

const loader::Listener& attacher();

// Whether the program has so far only tried this driver out, as one does by its path. For the driver's hooks alone.
bool opened_only_by_path();

// These two take the loader's lock, so they are not for a hook.

// Raises late-attach if the host has by now initialised the driver behind the hooks' back, and checks its contexts.
void check_late_attach();
// Makes known_devices() list the GPUs that are not in use too.
void complete_device_list();

}  // namespace gpushim::driver

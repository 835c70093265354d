// When the core may first call libc.
//
// The constructors of preloads run in reverse order, so the core's runs before those of preloads listed ahead of it.
// Such a preload may wrap fstat or malloc, and look up the real function in its constructor: calling the wrapper before
// that would crash. So the core waits, and nothing here calls a function that anybody wraps.
#pragma once

#include <link.h>

#include <cstdint>

namespace gpushim::loader {

// False under musl. The core loads there, as its imports are weak, but it must do nothing.
bool has_glibc();

// False during the constructors of the executable and of the libraries that it starts with.
bool main_has_begun();

// Whether every library that wraps one of the core's imports has had its constructors run. `starting` is the object
// that is about to run its own.
bool wrappers_are_ready(const link_map* starting);

// libc, or a library that comes with it, such as libpthread before glibc 2.34.
bool is_part_of_glibc(const link_map* map);

}  // namespace gpushim::loader

#pragma once

#include <cstdint>
#include <string_view>

namespace gpushim::core {

// Reads the options and installs the hooks, once. Only the load hook and the core's constructor may call it.
void start();

// Where another copy of the core was loaded first, that copy's function `name`; otherwise 0. The first copy serves the
// process, and this one does nothing but forward its API.
uintptr_t serving_function(std::string_view name);

}  // namespace gpushim::core

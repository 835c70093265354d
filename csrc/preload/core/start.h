#pragma once

#include <cstdint>
#include <string_view>

namespace gpushim::core {

// Starts the core now. A library's constructor may call the API while the core is still waiting for other constructors.
void start_if_waiting();

// Where another copy of the core was loaded first, that copy's function `name`; otherwise 0. The first copy serves the
// process, and this one does nothing but forward its API.
uintptr_t serving_function(std::string_view name);

}  // namespace gpushim::core

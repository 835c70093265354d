// The core as the dynamic loader sees it: how it arrived, and whether another copy came first.
#pragma once

#include <link.h>

#include <string>
#include <string_view>

namespace gpushim::loader {

const link_map* core_map();
// Whether the core came in with the executable, by LD_PRELOAD or by linking, and not by dlopen. The first call
// also makes the functions of scope.h work.
bool core_at_start_up();
std::string core_path();

// A copy of the core that was loaded before this one, or null. Only for the load hook or the core's constructor.
const link_map* earlier_core();
// 0 when `map` does not define it.
uintptr_t function_in(const link_map* map, std::string_view name);

}  // namespace gpushim::loader

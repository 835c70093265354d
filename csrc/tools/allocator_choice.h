// Chooses a process's allocator, which only a preload can do.
#pragma once

#include "tools/context.h"

namespace gpushim::tools {

// `preloads` with `choice`, a name or a path, as its only allocator. It goes last, so that wrappers of malloc still see
// each call.
std::string with_allocator(Context& context, std::string_view preloads, std::string_view choice);

}  // namespace gpushim::tools

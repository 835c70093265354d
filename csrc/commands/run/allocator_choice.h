// Chooses a process's allocator, which only a preload can do.
#pragma once

#include "commands/context.h"

namespace gpushim::commands {

// `preloads` with `choice`, a name or a path, as its only allocator. It goes last, so that wrappers of malloc still see
// each call.
std::string with_allocator(Context& context, std::string_view preloads, std::string_view choice);

}  // namespace gpushim::commands

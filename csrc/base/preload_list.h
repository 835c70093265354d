// Putting a library into LD_PRELOAD, whose entries cannot hold a space or a colon.
#pragma once

#include <string>

#include "base/bytes.h"

namespace gpushim::sys {

// Makes `path` fit for LD_PRELOAD, replacing it with a link in a private directory where it is not.
Error make_preloadable(std::string& path);

// `preloads` with `core` as its last entry, unless it has a core already. Last, because sanitizers and allocators
// expect to be first, and the core does not mind.
std::string with_core(std::string_view preloads, std::string_view core);
std::string without_core(std::string_view preloads, std::string_view core);

}  // namespace gpushim::sys

#pragma once

#include "base/value.h"

namespace gpushim::core {

// The body of gpushim_configure.
Fields configure(const char* const* settings);

// Whether a process started now would have the core.
bool children_are_watched();

}  // namespace gpushim::core

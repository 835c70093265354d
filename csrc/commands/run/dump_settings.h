// The driver's own variables for a light core dump. gpushim takes no further part in making one.
#pragma once

#include "commands/context.h"

namespace gpushim::commands {

// Creates `directory`, and returns the variables with which each faulting process writes a dump there.
Variables dump_variables(const std::string& directory);

}  // namespace gpushim::commands

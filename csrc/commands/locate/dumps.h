// `gpushim locate` on CUDA core dumps.
#pragma once

#include "commands/cli/output.h"

namespace gpushim::commands {

// Prints the faults in a dump, or in each dump of a directory, and returns the exit status.
int show_dumps(const Output& output, const std::string& path);

}  // namespace gpushim::commands

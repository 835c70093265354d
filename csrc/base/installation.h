// Finds the `gpushim` command for code that runs in a job. A directory above an installation, or on PATH, may be one
// that anybody can write to, so the command must belong to the core's owner, to this user or to root.
#pragma once

#include <string>

namespace gpushim::sys {

// The one that was installed with this core, or empty.
std::string command_beside(const std::string& core);
// That, or else the one in GPUSHIM_ROOT or on PATH, which may be of another release.
std::string find_command(const std::string& core);

}  // namespace gpushim::sys

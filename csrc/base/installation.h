// Finds the `gpushim` command from the core, and the core from the command. Only relative paths are used, so that an
// installation can be moved.
#pragma once

#include <string>

namespace gpushim::sys {

// The command that was installed with this core, or empty. A job runs it, and anybody may be able to write to a nearby
// directory, so it must belong to the core's owner, to this user or to root.
std::string command_beside(const std::string& core);
// That, or else one with such an owner in GPUSHIM_ROOT or on PATH, which may be of another release.
std::string find_command(const std::string& core);

struct InstalledCore {
  std::string path;        // empty when there is none
  bool in_prefix = false;  // and not in the packages of the Python that owns the command
};
// The core that was installed with the command in the directory `bin`.
InstalledCore core_beside(const std::string& bin);

}  // namespace gpushim::sys

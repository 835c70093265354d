// GPUSHIM_HEAL=libraries for the libraries that a program links, which are loaded before any hook can run.
#pragma once

#include "commands/context.h"
#include "model/options/options.h"

namespace gpushim::commands {

// The variables under which `command` gets the right copies. They are preloaded, and the core takes them out of
// LD_PRELOAD again before the program can start a child. Empty if there is nothing to do.
Variables variables_for_healed_start(Context& context, const Options& options, const std::string& command);

}  // namespace gpushim::commands

// The child's side of the tools. The executable runs one of these when its first argument is `child_flag`, with the
// core preloaded. Each answers before every step, since any may be its last.
#pragma once

#include <span>

#include "commands/context.h"
#include "model/facts.h"

namespace gpushim::commands {

// `arguments` are a task's name, and then its own.
void run_as_child(std::span<const std::string> arguments);

}  // namespace gpushim::commands

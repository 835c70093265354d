// Loads that a command asks about, which take place in this process's environment.
#pragma once

#include "commands/context.h"
#include "model/loads/walk.h"

namespace gpushim::commands::heal {

// A process that holds these files, its executable first. Python's is the context's.
loads::Process process_holding(Context& context, const Paths& files, bool is_python);

// The start of `program` behind those preloads. Nothing unless this system's dynamic loader would start it, and honour
// LD_PRELOAD.
std::optional<loads::Opening> start_of(const std::string& program, std::string_view preloads);

}  // namespace gpushim::commands::heal

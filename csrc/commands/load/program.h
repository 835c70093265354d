// Judges a program's libraries by asking the dynamic loader for them. None of the program's code runs.
#pragma once

#include "commands/load/load.h"

namespace gpushim::commands {

// An executable or a script.
bool is_program(const std::string& path);

// Throws UsageError for a program that cannot be judged so.
LoadResult judge_program(Context& context, const std::string& path, double timeout);

}  // namespace gpushim::commands

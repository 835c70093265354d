// Reading the process's environment while other threads may be changing it.
#pragma once

#include <optional>
#include <string>

namespace gpushim::sys {

// Every "NAME=value", each followed by a NUL. Nothing if another thread kept changing the environment.
std::optional<std::string> copy_environment();

// Renews the copy behind environment(). A healthy job pays for this only as it starts CUDA or a GPU, when the driver
// reads the environment too.
void refresh_environment();

// The place of "NAME=value" in `environ`, or null. Not getenv, since shells define their own, which fails before
// main. No other thread may be in setenv.
char** find_entry(std::string_view name_and_equals);

}  // namespace gpushim::sys

#pragma once

#include "model/findings/finding.h"

namespace gpushim::commands {

// jit-disabled, if a library of this libcuda's PTX compiler is missing or of another version. Not every driver needs
// all that it names, so ask only once compiling has failed.
std::optional<Finding> check_driver_compiler(const std::string& driver_file);

}  // namespace gpushim::commands

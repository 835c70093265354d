// The rule for mixed-libraries. The live guard gives it what is loaded, and `doctor` what the loader would choose.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/findings/finding.h"

namespace gpushim::rules {

// `files` are the libraries of one process, in any order. They are read, and none of their code is run.
// A conflict that lacks a function, and so fails a load with RTLD_NOW, has a `symbol` and the severity `if_unloadable`.
// The others are warnings.
std::vector<Finding> find_mixed_libraries(std::span<const std::string> files, Severity if_unloadable);

}  // namespace gpushim::rules

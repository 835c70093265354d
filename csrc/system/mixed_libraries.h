// The rule for mixed-libraries. The live guard gives it what is loaded, and `doctor` what the loader would choose.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "findings/finding.h"

namespace gpushim::sys {

// `files` are the libraries of one process, in any order. They are read, and none of their code is run.
// A finding has a `symbol` when a load with RTLD_NOW fails of it; all are warnings, as this cannot know that one did.
std::vector<Finding> find_mixed_libraries(std::span<const std::string> files);

}  // namespace gpushim::sys

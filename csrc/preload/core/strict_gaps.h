#pragma once

#include <vector>

#include "model/options/options.h"

namespace gpushim::core {

// A warning for each code that GPUSHIM_STRICT names, and that no job with these options can raise.
std::vector<Finding> strict_gaps(const Options& settings);

}  // namespace gpushim::core

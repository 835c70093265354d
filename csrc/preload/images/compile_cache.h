#pragma once

#include "model/findings/finding.h"

namespace gpushim::guards {

// A warning if the driver's cache cannot keep what it compiles from so much healed PTX.
std::optional<Finding> check_compile_cache(uint64_t ptx_bytes);

}  // namespace gpushim::guards

#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/findings/finding.h"

namespace gpushim::rules {

// The stale-rpath findings for a file with these run path entries.
std::vector<Finding> check_run_path(const std::string& file, std::span<const std::string_view> entries);

}  // namespace gpushim::rules

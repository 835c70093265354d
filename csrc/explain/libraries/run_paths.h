#pragma once

#include "model/disk.h"
#include "model/findings/finding.h"

namespace gpushim::rules {

// The stale-rpath findings for a file with these run path entries.
std::vector<Finding> check_run_path(const Disk& disk, const std::string& file, const Names& entries);

}  // namespace gpushim::rules

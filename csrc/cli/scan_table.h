#pragma once

#include "tools/scan/scan.h"

namespace gpushim::cli {

// A scan as people read it: a table of packages, and then the findings.
void show_scan(const tools::ScanRequest& request, const tools::ScanResult& result);

}  // namespace gpushim::cli

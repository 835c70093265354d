#pragma once

#include "commands/scan/scan.h"

namespace gpushim::commands {

// A scan as people read it: a table of packages, and then the findings.
void show_scan(const ScanRequest& request, const ScanResult& result);

}  // namespace gpushim::commands

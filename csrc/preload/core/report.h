#pragma once

#include <vector>

#include "base/value.h"

namespace gpushim::core {

// The body of gpushim_report.
Fields report();

// Adds the field "text" to each finding.
Value::List all_with_text(const std::vector<Fields>& findings);

}  // namespace gpushim::core

// The one rule for every command's exit status. Administrators drain nodes and release wheels on it.
#pragma once

#include <algorithm>
#include <vector>

#include "model/findings/finding.h"

namespace gpushim {

inline constexpr int status_sound = 0;
inline constexpr int status_faulty = 1;
inline constexpr int status_not_judged = 2;  // also bad usage, and output that cannot be written

// A fault that was shown stands, whatever else could not be judged.
constexpr int exit_status(bool found_fault, bool judged_all) {
  return found_fault ? status_faulty : judged_all ? status_sound : status_not_judged;
}

inline bool has_error(const std::vector<Finding>& findings) {
  return std::ranges::count(findings, Severity::error, &Finding::severity) != 0;
}

}  // namespace gpushim

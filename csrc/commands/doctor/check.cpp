#include "commands/doctor/check.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::commands {

Check::Status Check::status() const {
  Severity worst = Severity::note;
  for (const Finding& finding : findings) {
    if (ran || finding.code != "not-checked") worst = std::max(worst, finding.severity);
  }
  if (worst == Severity::note) return ran ? Status::ok : Status::skipped;
  return worst == Severity::error ? Status::error : Status::warning;
}

std::vector<Finding> findings_of(const std::vector<Check>& checks) {
  std::vector<Finding> all;
  for (const Check& check : checks) all.insert(all.end(), check.findings.begin(), check.findings.end());
  return all;
}

Check attempt(std::string_view name, const std::function<Check()>& work) {
  Check check;
  try {
    check = work();
  } catch (const std::exception& error) {
    check = skipped(cat("could not run: ", error.what()),
                    {not_checked(cat("the ", name, " check could not run: ", error.what()),
                                 "correct what the message names, and run doctor again")});
  }
  check.name = name;
  return check;
}

void adjust_severity(std::span<Finding> findings, Situation situation) {
  using enum Situation;
  for (Finding& finding : findings) {
    if (situation == nvml_sees_gpus || (situation == gpu_is_wanted && field(finding.details, "is_fault").is_true())) {
      finding.severity = Severity::error;
    } else if (situation == gpu_may_be_held || (situation == gpu_is_hidden && finding.code == "not-checked")) {
      finding.severity = Severity::note;
    } else if (situation == gpu_is_hidden || situation == only_for_builds) {
      finding.severity = std::min(finding.severity, Severity::warning);
    }
  }
}

}  // namespace gpushim::commands

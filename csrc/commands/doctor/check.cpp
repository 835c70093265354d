#include "commands/doctor/check.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::commands {

std::string_view Check::status() const {
  Severity worst = Severity::note;
  for (const Finding& finding : findings) {
    if (ran || finding.code != "not-checked") worst = std::max(worst, finding.severity);
  }
  return worst != Severity::note ? name_of(worst) : ran ? "ok" : "skipped";
}

Check attempt(std::string_view name, const std::function<Check()>& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    return skipped(cat("could not run: ", error.what()),
                   {not_checked(cat("the ", name, " check could not run: ", error.what()),
                                "correct what the message names, and run doctor again")});
  }
}

}  // namespace gpushim::commands

// The result of one of doctor's checks.
#pragma once

#include "commands/children/probe.h"

namespace gpushim::commands {

struct Check {
  std::string summary;
  std::vector<Finding> findings = {};
  bool ran = true;

  // "ok", "skipped", "warning" or "error"
  [[nodiscard]] std::string_view status() const;
};

// For a check that does not apply, or whose `findings` say what stopped it.
inline Check skipped(std::string reason, std::vector<Finding> findings = {}) {
  return {std::move(reason), std::move(findings), false};
}

// What `work` returns. If it throws, the check is not made: on a broken machine the others are needed all the more.
Check attempt(std::string_view name, const std::function<Check()>& work);

}  // namespace gpushim::commands

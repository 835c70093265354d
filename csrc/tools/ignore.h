#pragma once

#include "base/environment.h"
#include "base/text.h"
#include "options/options.h"

namespace gpushim::tools {

// Lowers to notes the findings that GPUSHIM_IGNORE, or `more` in the same form, names. A bad variable names none.
inline std::vector<Finding> apply_ignore(std::vector<Finding> findings, std::string_view more = {}) {
  std::array<Options, 2> lists;
  set_option(lists[0], *option_flagged("ignore"), environment("GPUSHIM_IGNORE"));
  set_option(lists[1], *option_flagged("ignore"), more);
  for (Finding& finding : findings) {
    for (const Options& list : lists) {
      if (list.ignores(finding.code, finding.detail("file"))) finding.severity = Severity::note;
    }
  }
  return findings;
}

}  // namespace gpushim::tools

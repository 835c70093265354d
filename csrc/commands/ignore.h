#pragma once

#include "base/environment.h"
#include "base/text.h"
#include "model/options/options.h"

namespace gpushim::commands {

// The findings that GPUSHIM_IGNORE names, and those that `more` names in the same syntax. An invalid list names none.
class Ignored {
 public:
  explicit Ignored(std::string_view more = {}) {
    set_option(lists_[0], *option_flagged("ignore"), environment("GPUSHIM_IGNORE"));
    set_option(lists_[1], *option_flagged("ignore"), more);
  }

  [[nodiscard]] bool includes(Code code, const std::string& file) const {
    return lists_[0].ignores(code, file) || lists_[1].ignores(code, file);
  }
  void lower_to_note(Finding& finding) const {
    if (includes(finding.code, source_file_of(finding.details))) finding.severity = Severity::note;
  }

 private:
  std::array<Options, 2> lists_;
};

inline std::vector<Finding> apply_ignore(std::vector<Finding> findings, std::string_view more = {}) {
  const Ignored ignored(more);
  for (Finding& finding : findings) ignored.lower_to_note(finding);
  return findings;
}

}  // namespace gpushim::commands

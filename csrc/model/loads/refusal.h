#pragma once

#include "base/text.h"
#include "model/findings/finding.h"

namespace gpushim::loads {

// Only a note, since healthy jobs probe for libraries. If the job fails, its finding gives the same `healing` line.
inline Finding not_healed(const std::string& name, bool is_missing, std::string_view obstacle) {
  Finding note{is_missing ? Code("missing-library") : Code("mixed-libraries"), Severity::note,
               cat(name, is_missing ? " cannot be found" : " is the wrong copy", ", and was not healed"),
               "nothing, if the job works; otherwise remove that obstacle, or install the right copy"};
  note.details.push_back({"library", name});
  note.details.push_back({"healing", cat("not possible: ", obstacle)});
  note.cause = "not healed\n" + name;
  return note;
}

}  // namespace gpushim::loads

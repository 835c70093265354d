#include "explain/libraries/outcome.h"

#include <algorithm>

namespace gpushim::rules {

bool is_cause_of_outcome(const Finding& about_load, const FailedLoad& load, LibraryTrouble::Outcome outcome) {
  if (about_load.code != "missing-library" && about_load.code != "missing-symbol") return true;
  const auto has = [&](const char* detail) { return !about_load.detail(detail).empty(); };
  if (std::ranges::any_of(std::array{"where", "winner", "overwritten_by", "deleted_from"}, has)) return true;
  // Programs probe for one release after another, so a copy of another release shows little by itself.
  const bool was_probe = about_load.detail("needs") == load.name;
  if (has("found") && (load.is_needed || !was_probe)) return true;
  return load.is_needed && load.was_last && outcome != LibraryTrouble::Outcome::ran_without_gpu;
}

Finding tied_to_outcome(Finding about_load, const FailedLoad& load, LibraryTrouble::Outcome outcome) {
  if (outcome == LibraryTrouble::Outcome::ran_without_gpu) {
    about_load.summary = "the job ran without its GPU: " + about_load.summary;
  } else if (!load.was_last) {
    about_load.summary = "the job failed without having used its GPU: " + about_load.summary;
  }
  return about_load;
}

}  // namespace gpushim::rules

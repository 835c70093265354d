// What GPUSHIM_HEAL=libraries does about one load. Jobs, `run`, `load`, `doctor` and the advice in findings all ask
// here.
//
// It walks the load, finds the first wrong or missing library, puts a rival in its place, and walks again, until
// nothing is wrong. One refusal drops the whole plan, so a load is never half healed.
#pragma once

#include "commands/context.h"
#include "model/findings/finding.h"
#include "model/loads/walk.h"

namespace gpushim::commands::heal {

struct Plan {
  loads::Substitutes substitutes = {};
  // A library-healed warning for each repair. The first has the detail `opened`: the files to open, in that order.
  std::vector<Finding> repairs = {};
  // In place of those, a note whose detail `healing` gives the reason.
  std::optional<Finding> refusal = {};

  // For a program: the substitutes, as a list for LD_PRELOAD.
  [[nodiscard]] Paths preloads() const {
    Paths files;
    for (const auto& [name, file] : substitutes) files.push_back(file);
    return files;
  }
  [[nodiscard]] std::vector<Finding> findings() const { return refusal ? std::vector{*refusal} : repairs; }
};

// A driver may be started in a child, for `trial_seconds` at most. With 0, no library's code runs.
Plan plan_for(Context& context, const loads::Opening& opening, double trial_seconds);

inline constexpr double usual_trial_seconds = 10;

}  // namespace gpushim::commands::heal

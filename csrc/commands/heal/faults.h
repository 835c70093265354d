// The evidence on which the loader's choice of a library gives way to another copy.
#pragma once

#include "commands/heal/driver_trial.h"
#include "model/loads/walk.h"

namespace gpushim::commands::heal {

// A load as it stands, with the repairs that are planned so far.
struct Scene {
  const Disk& disk;
  const loads::Opening& opening;
  std::vector<loads::Step> steps;
  bool was_given_own_cuda;
  Paths left_alone = {};  // names with a risk that cannot be removed

  [[nodiscard]] Paths new_files() const;
  // Those that are loaded, and then the new ones.
  [[nodiscard]] Paths all_files() const;
};

struct Fault {
  loads::Step step;
  std::string user;  // the file that suffers
  std::string why;
  Paths cures;                  // the copies that do not have this fault, the likeliest first; never empty
  bool is_only_a_risk = false;  // so that the rest of the plan can go ahead without its cure
};

std::optional<Fault> first_fault(const Scene& scene, DriverTrials& trials);

// What would still be wrong with the load, after `substitutes`.
Error remaining_fault(const Scene& scene, const loads::Substitutes& substitutes);

}  // namespace gpushim::commands::heal

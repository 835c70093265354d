// Whether a libcuda works on this machine. Where its name and its code do not tell, cuInit is called in a child.
#pragma once

#include "base/bytes.h"
#include "commands/context.h"
#include "model/disk.h"

namespace gpushim::commands::heal {

class DriverTrials {
 public:
  // With no `seconds`, no child is started.
  DriverTrials(Context& context, const Disk& disk, double seconds)
      : context_(context), disk_(disk), seconds_(seconds) {}

  // Empty unless the file itself is at fault. Trouble with a GPU is no reason to take another driver.
  Error fault_of(const std::string& driver);
  // The first that works. Failing that, one that was not tried since another user can write it, so that a refusal can
  // say so. Otherwise empty.
  std::string best_of(const Paths& drivers);

 private:
  // What `try_driver` answers; null if it was not run, or did not finish.
  Value trial(const std::string& driver, double seconds);

  Context& context_;
  const Disk& disk_;
  double seconds_;
  std::map<std::string, Value> answers_;
};

// The child's side.
void try_driver(const std::string& path);

}  // namespace gpushim::commands::heal

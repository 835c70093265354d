// What a copy of a library lacks, of all that one load asks of it.
#pragma once

#include "model/disk.h"

namespace gpushim::rules {

struct Unmet {
  std::string user;
  std::string what;  // a symbol, or a symbol version
};

struct Demand {
  const Disk& disk;
  std::string name;  // by which the library is linked
  Paths users;       // the load's files. Those that do not link it ask nothing of it
  Paths others;      // the rest of the process, any of which may supply a symbol

  // The first thing that `copy` lacks. A symbol does not say which library it is from, so it counts only if `rival`
  // has it, or it is named after the library.
  [[nodiscard]] std::optional<Unmet> unmet_by(const std::string& copy, const std::string& rival) const;
};

}  // namespace gpushim::rules

// Why the dynamic loader refused a library.
#pragma once

#include "explain/libraries/complaint.h"
#include "model/disk.h"
#include "model/findings/finding.h"

namespace gpushim::rules {

struct LoadFailure {
  const Disk& disk;
  Complaint complaint;
  std::string path = {};    // the library that was asked for; empty when that is not known
  std::string host = {};    // the executable of the process that failed
  std::string python = {};  // its release, such as "3.12", if it is Python
  Paths loaded = {};        // in that process, in their order of loading
  Paths files = {};         // those, and then all that the load would have added
  Severity severity = Severity::error;

  // A finding about `file`, with the loader's message as its evidence.
  [[nodiscard]] Finding finding(Code code, const std::string& file, std::string summary, std::string help,
                                const Fields& details) const;
};

Finding explain_load_failure(const LoadFailure& failure);
Finding explain_missing_symbol(const LoadFailure& failure);
Finding explain_executable_stack(const LoadFailure& failure);

bool is_python_symbol(std::string_view symbol);

}  // namespace gpushim::rules

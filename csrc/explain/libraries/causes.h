// Why the dynamic loader refused a library.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "explain/libraries/complaint.h"
#include "model/findings/finding.h"

namespace gpushim::rules {

using Paths = std::vector<std::string>;

struct LoadFailure {
  Complaint complaint;
  std::string path;    // the library that was asked for; empty when that is not known
  std::string host;    // the executable of the process that failed
  std::string python;  // its release, such as "3.12", if it is Python
  Paths loaded;        // in that process, in their order of loading
  Paths files;         // those, and then all that the load would have added

  // Installed libraries whose names start with one of `prefixes`, the likeliest for the library `near` first.
  std::function<Paths(const Paths& prefixes, const std::string& near)> find_copies = {};
  // The directory of Python packages that a file is in, or empty.
  std::function<std::string(const std::string& file)> site_of = {};
  Paths sites = {};  // all such directories of the environment

  // An error, with the loader's words as its evidence.
  [[nodiscard]] Finding finding(Code code, const std::string& file, std::string summary, std::string help,
                                const Fields& details) const;
};

Finding explain_load_failure(const LoadFailure& failure);
Finding explain_missing_symbol(const LoadFailure& failure);
Finding explain_executable_stack(const LoadFailure& failure);

bool is_python_symbol(std::string_view symbol);

}  // namespace gpushim::rules

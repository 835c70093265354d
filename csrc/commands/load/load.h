// Tries a library in a child process, and says what became of it.
#pragma once

#include "commands/context.h"
#include "model/findings/finding.h"

namespace gpushim::commands {

inline constexpr double default_load_timeout = 60;

struct LoadRequest {
  Paths targets;          // in order; each is a path, a name for the loader to search for, or a Python module's name
  bool deepbind = false;  // for the last
  double timeout = default_load_timeout;
};

struct LoadResult {
  std::string library;
  bool loaded = false;  // and the child then ended normally
  std::string ending;
  std::string output;
  std::vector<Finding> findings;
  Paths files;  // all that the child held after the load
  bool timed_out = false;
  bool is_program = false;  // which is never run, so `loaded` means that it would load
};

// Throws UsageError if a target is neither a library nor a program that can be judged, or if the child is killed from
// outside.
LoadResult load(Context& context, const LoadRequest& request);

}  // namespace gpushim::commands

// Which files the dynamic loader chooses, and where other copies of them lie.
#pragma once

#include "commands/context.h"
#include "explain/libraries/complaint.h"
#include "model/findings/finding.h"

namespace gpushim::commands {

// What the dynamic loader would load with a file.
struct Trace {
  std::vector<std::pair<std::string, std::string>> found;  // each name that was asked for, and its file
  Paths missing;
  std::string complaints;
  std::optional<int> status;  // the loader's; nothing when it ran out of time

  // Empty when it was not found.
  [[nodiscard]] std::string file_of(std::string_view name) const;
  // Unless that name has a file already, as in a process.
  void add(std::string_view name, const std::string& file);
  [[nodiscard]] Paths files() const;
};

// Asks the real loader for a library's dependencies, and for the names that it `opens`. No code of theirs runs.
Trace trace(Context& context, const std::string& path, const Paths& opens = {});
// For a check that would pass on an empty answer: it throws if the loader ran out of time.
Trace whole_trace(Context& context, const std::string& path, const Paths& opens = {});

// The files in directories of Python packages that are named as libraries are, the shallowest first.
struct PackagedLibraries {
  Paths paths;
  bool is_complete = false;  // the search did not run out of time
};
PackagedLibraries packaged_libraries(const Paths& sites);

// Libraries for this processor whose names start with one of `prefixes`, those of Python packages first.
Paths find_copies(Context& context, const Paths& prefixes, const std::string& near, const PackagedLibraries& packaged);

// The same for libx_cuda118.so and libx_cuda130.so, and for cu12/libx.so and cu13/libx.so.
inline std::string without_digits(std::string_view path) {
  std::string rest(path);
  std::erase_if(rest, [](char letter) { return letter >= '0' && letter <= '9'; });
  return rest;
}

bool is_python_extension(const std::string& path);

// The entries of a variable such as LD_LIBRARY_PATH.
Paths directories_in(const char* variable);

// The process in which a load failed.
struct Host {
  std::string executable;
  bool is_python = false;
  Paths loaded;
};

// The cause of the loader's complaint in `message`, if it is of a known kind. `path` is the library that was asked for,
// or empty.
std::optional<Finding> explain_load_error(Context& context, const Host& host, std::string_view message,
                                          std::string path);
Finding explain_complaint(Context& context, const Host& host, rules::Complaint complaint, std::string path);

}  // namespace gpushim::commands

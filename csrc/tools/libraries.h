// Which files the dynamic loader chooses, and where other copies of them lie.
#pragma once

#include "findings/finding.h"
#include "tools/context.h"

namespace gpushim::tools {

// What the dynamic loader would load with a file.
struct Trace {
  std::vector<std::pair<std::string, std::string>> found;  // each name that was asked for, and its file
  Paths missing;
  std::string complaints;

  // Empty when it was not found.
  [[nodiscard]] std::string file_of(std::string_view name) const;
  // Unless that name has a file already, as in a process.
  void add(std::string_view name, const std::string& file);
  [[nodiscard]] Paths files() const;
};

// Asks the real loader for a library's dependencies, and for the names that it `opens`. No code of theirs runs.
Trace trace(Context& context, const std::string& path, const Paths& opens = {});

// Libraries for this processor whose names start with one of `prefixes`, those of Python packages first.
Paths find_copies(Context& context, const Paths& prefixes, const std::string& near);

// The entries of a variable such as LD_LIBRARY_PATH.
Paths directories_in(const char* variable);

// The process in which a load failed.
struct Host {
  std::string executable;
  bool is_python = false;
  Paths loaded;
};

// The cause of the loader's complaint in `message`, if it has a code. `path` is the library that was asked for, or
// empty.
std::optional<Finding> explain_load_error(Context& context, const Host& host, std::string_view message,
                                          std::string path);

}  // namespace gpushim::tools

// Which files the dynamic loader chooses, and why it refuses one.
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
  // The first file for a name stays, as it does in a process.
  void add(std::string_view name, const std::string& file);
  [[nodiscard]] Paths files() const;
};

// Asks the real loader for a library's dependencies, and for the names that it `opens`. No code of theirs runs.
Trace trace(Context& context, const std::string& path, const Paths& opens = {});
// Throws if the loader ran out of time. For checks that would take an empty answer for a healthy one.
Trace whole_trace(Context& context, const std::string& path, const Paths& opens = {});

// Equal for builds of one library for two CUDA releases, such as libx_cuda118.so and libx_cuda130.so.
inline std::string without_digits(std::string_view path) {
  std::string rest(path);
  std::erase_if(rest, [](char letter) { return letter >= '0' && letter <= '9'; });
  return rest;
}

bool is_python_extension(const std::string& path);
// ctypes and interpreters open libraries for others, and are no use as the library that needs one.
bool opens_for_others(const std::string& caller);

// The process in which a load failed.
struct Host {
  std::string executable;
  bool is_python = false;
  Paths loaded;
  Severity severity = Severity::error;  // of the failure
  bool is_forecast = false;             // nothing has run, and `loaded` is what the loader would choose
};

// The cause of the loader's complaint in `message`, if it is of a known kind. `path` is the library that was asked for,
// or empty.
std::optional<Finding> explain_load_error(Context& context, const Host& host, std::string_view message,
                                          std::string path);
Finding explain_complaint(Context& context, const Host& host, rules::Complaint complaint, std::string path);

}  // namespace gpushim::commands

// From release 2.41, glibc's dlopen refuses a library that asks for an executable stack, and SELinux may do so under
// any release. Few libraries need one: the linker sets the flag whenever an assembly file does not say otherwise.

#include "explain/libraries/causes.h"
#include "explain/libraries/overwritten.h"

namespace gpushim::rules {
namespace {

// The loader names a dependency without its directory.
std::string refused_file(const LoadFailure& failure) {
  const std::string& name = failure.complaint.file;
  if (contains(name, "/")) return name;
  const auto is_it = [&](const std::string& path) {
    return file_name(path) == name && failure.disk.library(path).wants_executable_stack;
  };
  std::string found = first_of(failure.files, is_it);
  if (found.empty()) found = first_of(failure.disk.find_copies({name}, failure.path), is_it);
  return found.empty() ? name : found;
}

}  // namespace

Finding explain_executable_stack(const LoadFailure& failure) {
  const std::string culprit = refused_file(failure);
  // The loader stops at the first, and the fix must cover the rest.
  Paths words = {shell_word(culprit)};
  for (const std::string& path : failure.files) {
    if (path != culprit && std::ranges::count(failure.loaded, path) == 0 &&
        failure.disk.library(path).wants_executable_stack) {
      words.push_back(shell_word(path));
    }
  }
  // glibc's own refusal is EINVAL. No setting of glibc's overrules a security policy.
  const bool by_policy = contains(failure.complaint.line, "Permission denied");
  return failure.finding(
      "load-failed", culprit,
      cat(file_name(culprit), " asks for an executable stack, which ",
          by_policy ? "this system's security policy forbids" : "this system does not give to a library loaded late"),
      cat("clear its flag with `patchelf --clear-execstack ", join(words, " "), "` (patchelf 0.18 or later), or ",
          by_policy ? "relink it with -Wl,-z,noexecstack"
                    : "start the program with GLIBC_TUNABLES=glibc.rtld.execstack=2 (glibc 2.42, and updates of 2.41)"),
      {});
}

}  // namespace gpushim::rules

// From release 2.41, glibc's dlopen refuses a library that asks for an executable stack, and SELinux may do so under
// any release. Few libraries need one: the linker sets the flag whenever an assembly file does not say otherwise.

#include <algorithm>

#include "base/text.h"
#include "explain/libraries/causes.h"
#include "explain/libraries/overwritten.h"
#include "packages/library_file.h"

namespace gpushim::rules {
namespace {

bool asks_for_executable_stack(const std::string& path) {
  const sys::LibraryFile file(path);
  const Elf64_Ehdr& header = file.linkage().file().header();
  for (size_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = read_at<Elf64_Phdr>(file.bytes(), header.e_phoff + index * sizeof(Elf64_Phdr));
    if (!segment) return false;
    if (segment->p_type == PT_GNU_STACK) return (segment->p_flags & PF_X) != 0;
  }
  return header.e_machine == EM_X86_64;  // where saying nothing is asking
}

// The loader names a dependency without its directory.
std::string refused_file(const LoadFailure& failure) {
  const std::string& name = failure.complaint.file;
  if (contains(name, "/")) return name;
  const auto is_it = [&](const std::string& path) {
    return file_name(path) == name && asks_for_executable_stack(path);
  };
  if (const auto found = std::ranges::find_if(failure.files, is_it); found != failure.files.end()) return *found;
  const Paths copies = failure.find_copies({name}, failure.path);
  const auto found = std::ranges::find_if(copies, is_it);
  return found != copies.end() ? *found : name;
}

}  // namespace

Finding explain_executable_stack(const LoadFailure& failure) {
  const std::string culprit = refused_file(failure);
  // The loader stops at the first, and the fix must cover the rest.
  Paths words = {shell_word(culprit)};
  for (const std::string& path : failure.files) {
    if (path != culprit && std::ranges::count(failure.loaded, path) == 0 && asks_for_executable_stack(path)) {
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

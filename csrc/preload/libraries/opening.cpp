#include "preload/libraries/opening.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <cerrno>

#include "base/files.h"
#include "base/shared.h"
#include "preload/loader/address_map.h"

namespace gpushim::guards {
namespace {

// What never changes: the executable, and where the loader searches.
constinit Shared<loads::Process, AfterFork::keep> at_start;

loads::Links links_of(std::string path, const elf::Loaded& object) {
  return loads::links_from(std::move(path), [&](int64_t tag) {
    const Names strings = object.strings(tag);
    return Paths(strings.begin(), strings.end());
  });
}

loads::Process process_at_start() {
  loads::Process process = *at_start.lock();
  if (!process.loaded.empty()) return process;
  const std::string executable = loader::Mapping().path();
  loader::any_loaded([&](uintptr_t base, loader::Segments segments, const char* /*name*/) {
    process.loaded.push_back(links_of(executable, elf::Loaded(base, segments)));
    return true;
  });
  loads::read_search_paths(process.loaded.at(0), process);
  // For a script, the kernel's name is the script's, and the first argument is the interpreter's.
  const char* const by_kernel = pointer_to<const char>(getauxval(AT_EXECFN));
  process.invoked_as =
      sys::tidy(contains(program_invocation_name, "/") || by_kernel == nullptr ? program_invocation_name : by_kernel);
  return *at_start.lock() = process;
}

}  // namespace

loads::Opening describe_opening(const char* name, int flags, uintptr_t caller, bool with_needs) {
  loads::Opening opening{process_at_start()};
  opening.name = name;
  opening.is_deep_bound = (flags & RTLD_DEEPBIND) != 0;
  opening.process.loaded.reserve(loader::count_loads().present);
  loader::any_loaded([&](uintptr_t base, loader::Segments segments, const char* path) {
    if (path[0] == '\0') return false;  // the executable
    const elf::Loaded object(base, segments);
    loads::Links& file = opening.process.loaded.emplace_back();
    if (with_needs) file = links_of(path, object);
    file.path = path;
    file.soname = object.soname();
    if (object.contains(caller)) opening.caller = path;
    return false;
  });
  return opening;
}

}  // namespace gpushim::guards

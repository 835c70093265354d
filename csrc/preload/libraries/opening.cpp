#include "preload/libraries/opening.h"

#include <sys/auxv.h>

#include <cerrno>
#include <new>

#include "base/files.h"
#include "base/shared.h"
#include "preload/loader/address_map.h"

namespace gpushim::guards {
namespace {

// As of the last load, so that the next reads only what is new. A thread takes it away while it works, and another
// thread then starts afresh.
constinit Shared<loads::Process, AfterFork::keep> last_seen;

loads::Links links_of(std::string path, const elf::Loaded& object) {
  return loads::links_from(std::move(path), [&](int64_t tag) {
    const Names strings = object.strings(tag);
    return Paths(strings.begin(), strings.end());
  });
}

// The loader's list starts with the executable, which has no name there.
void update(std::vector<loads::Links>& loaded, const std::string& executable) {
  size_t count = 0;
  loader::any_loaded_by_name([&](uintptr_t base, loader::Segments segments, const char* name) {
    const char* path = count == 0 ? executable.c_str() : name;
    if (count < loaded.size() && loaded[count].path != path) loaded.resize(count);
    if (count++ == loaded.size()) loaded.push_back(links_of(path, elf::Loaded(base, segments)));
    return false;
  });
  if (count > loaded.size()) throw std::bad_alloc();  // which ended the visit, and was caught there
  loaded.resize(count);
}

}  // namespace

void with_opening(const std::function<void(loads::Opening&)>& use) {
  loads::Opening opening;
  loads::Process& process = opening.process;
  std::swap(process, *last_seen.lock());
  const bool is_fresh = process.loaded.empty();
  update(process.loaded, is_fresh ? loader::Mapping().path() : std::string(process.loaded[0].path));
  if (is_fresh) {
    loads::read_search_paths(process.loaded.at(0), process);
    // For a script, the kernel's name is the script's, and the first argument is the interpreter's.
    const char* const by_kernel = pointer_to<const char>(getauxval(AT_EXECFN));
    const bool is_path = contains(program_invocation_name, "/") || by_kernel == nullptr;
    process.invoked_as = sys::tidy(is_path ? program_invocation_name : by_kernel);
  }
  use(opening);
  std::swap(process, *last_seen.lock());
}

}  // namespace gpushim::guards

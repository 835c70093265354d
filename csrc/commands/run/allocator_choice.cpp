#include "commands/run/allocator_choice.h"

#include <algorithm>

#include "base/preload_list.h"
#include "base/usage_error.h"
#include "commands/load/libraries.h"
#include "packages/library_file.h"
#include "packages/search.h"

namespace gpushim::commands {
namespace {

struct KnownAllocator {
  std::string_view name;
  std::array<const char*, 2> sonames;  // in order of preference
  const char* debian_package;
  const char* conda_package;  // null if conda's build does not replace all of malloc
};

constexpr auto known_allocators = std::to_array<KnownAllocator>({
    {"jemalloc", {"libjemalloc.so.2", "libjemalloc.so.1"}, "libjemalloc2", nullptr},
    {"tcmalloc", {"libtcmalloc_minimal.so.4", "libtcmalloc.so.4"}, "libtcmalloc-minimal4", "gperftools"},
    {"mimalloc", {"libmimalloc.so.3", "libmimalloc.so.2"}, "libmimalloc2.0", "mimalloc"},
});

// If one of these is missing, glibc's version is used, and blocks pass between two heaps. pvalloc is not required:
// jemalloc lacks it, and the core supplies it.
Error flaw_of(const sys::LibraryFile& file) {
  Paths names = {"malloc",   "calloc", "realloc",           "free", "posix_memalign", "aligned_alloc",
                 "memalign", "valloc", "malloc_usable_size"};
  std::erase_if(names, [&](const std::string& name) { return file.defines(name); });
  return names.empty() ? Error() : cat(file.path(), " is not a whole allocator: it does not define ", join(names));
}

std::string installed_allocator(Context& context, const KnownAllocator& allocator, const Trace& on_search_path) {
  std::string refusal = cat("no ", allocator.name, " that replaces malloc is installed");
  const auto serves = [&](const std::string& path) {
    const sys::LibraryFile file(path);
    if (file.allocator() != allocator.name) return false;
    const Error flaw = flaw_of(file);
    refusal = flaw.value_or(refusal);
    return !flaw;
  };
  for (const char* soname : allocator.sonames) {
    if (serves(on_search_path.file_of(soname))) return on_search_path.file_of(soname);
  }
  Paths prefixes = sys::directories_in("CONDA_PREFIX");
  if (context.python() != nullptr) prefixes.push_back(context.python()->prefixes.at(0));
  for (const std::string& prefix : prefixes) {
    for (const char* soname : allocator.sonames) {
      if (serves(cat(prefix, "/lib/", soname))) return cat(prefix, "/lib/", soname);
    }
  }
  throw UsageError(cat(refusal, "; run `apt install ", allocator.debian_package,
                       allocator.conda_package != nullptr ? cat("` or `conda install ", allocator.conda_package) : "",
                       "`, or give another library's path"));
}

std::string given_allocator(std::string_view choice) {
  const std::string path = sys::expand_home(choice);
  if (!contains(choice, "/") && !sys::exists(path)) {
    throw UsageError(in_quotes(choice) +
                     " is not an allocator; give jemalloc, tcmalloc, mimalloc, glibc or a library's path");
  }
  const sys::LibraryFile file(path);
  if (file.error()) throw UsageError(cat(choice, ": ", *file.error()));
  if (const Error flaw = flaw_of(file)) throw UsageError(*flaw);
  return path.starts_with('/') ? path : sys::tidy(path);
}

}  // namespace

std::string with_allocator(Context& context, std::string_view preloads, std::string_view choice) {
  Paths sonames;
  for (const KnownAllocator& known : known_allocators)
    sonames.insert(sonames.end(), known.sonames.begin(), known.sonames.end());
  const Trace on_search_path = trace(context, context.core(), sonames);
  Paths kept;
  for (const std::string_view entry : split(preloads, " :")) {
    const std::string file = contains(entry, "/") ? std::string(entry) : on_search_path.file_of(entry);
    if (sys::LibraryFile(file).allocator().empty()) kept.emplace_back(entry);
  }
  const std::string name = lower(trim(choice));
  if (name == "glibc") return join(kept, ":");
  const auto* known = std::ranges::find(known_allocators, name, &KnownAllocator::name);
  kept.push_back(known != known_allocators.end() ? installed_allocator(context, *known, on_search_path)
                                                 : given_allocator(trim(choice)));
  if (const Error error = sys::make_preloadable(kept.back())) throw UsageError(*error);
  return join(kept, ":");
}

}  // namespace gpushim::commands

// Which heap an allocation function really reaches. Only bindings and symbols count: a file's name and its list of
// dependencies say nothing of what won the lookup.
#pragma once

#include <array>
#include <string>

#include "preload/loader/objects.h"

namespace gpushim::guards {

// The first eight are the C functions that are compared, and the next eight the operators. The others are only rebound
// along with them, by healing.
inline constexpr auto allocation_family = std::to_array<std::string_view>({
    "malloc",
    "calloc",
    "realloc",
    "free",
    "posix_memalign",
    "aligned_alloc",
    "memalign",
    "valloc",  //
    "_Znwm",
    "_Znam",
    "_ZnwmRKSt9nothrow_t",
    "_ZnamRKSt9nothrow_t",
    "_ZdlPv",
    "_ZdaPv",
    "_ZdlPvm",
    "_ZdaPvm",  //
    "pvalloc",
    "reallocarray",
    "malloc_usable_size",
    "cfree",
    "free_sized",
    "free_aligned_sized",
    "strdup",
    "strndup",
    "realpath",
    "__libc_malloc",
    "__libc_calloc",
    "__libc_realloc",
    "__libc_free",
    "__libc_memalign",
    "__libc_valloc",
    "__libc_pvalloc",
    "_ZdlPvRKSt9nothrow_t",
    "_ZdaPvRKSt9nothrow_t",
    "_ZnwmSt11align_val_t",
    "_ZnamSt11align_val_t",
    "_ZnwmSt11align_val_tRKSt9nothrow_t",
    "_ZnamSt11align_val_tRKSt9nothrow_t",
    "_ZdlPvSt11align_val_t",
    "_ZdaPvSt11align_val_t",
    "_ZdlPvmSt11align_val_t",
    "_ZdaPvmSt11align_val_t",
    "_ZdlPvSt11align_val_tRKSt9nothrow_t",
    "_ZdaPvSt11align_val_tRKSt9nothrow_t",
});
inline constexpr size_t compared_functions = 16;

inline bool is_operator(std::string_view name) { return name.starts_with("_Z"); }

// Empty unless it is a known allocator.
std::string_view allocator_name(const loader::Object& object);
// Whether its operators are the standard ones, which only call malloc and free.
bool is_cxx_runtime(const loader::Object& object);
// Whether it is libc, libjemalloc or the like, and not some other library with an allocator linked in. Both have the
// same symbols, so here alone the soname counts.
bool is_allocator_library(const loader::Object& object);

// Valid for one load. It caches each object's slots, since every new library asks about the same libstdc++.
class Heaps {
 public:
  explicit Heaps(const loader::Objects& process) : process_(process) {}

  [[nodiscard]] const loader::Objects& process() const { return process_; }
  const std::vector<elf::Slot>& slots(const loader::Object& object);
  // Where `object`'s calls to `name` go: through its slot, or else to its own definition.
  loader::Binding call_target(const loader::Object& object, std::string_view name);
  // The object whose heap is used by `provider`'s definition of `name`.
  const loader::Object* heap_behind(const loader::Object* provider, std::string_view name);
  // The libstdc++, or its like, with which `object` exchanges strings and containers.
  [[nodiscard]] const loader::Object* runtime_of(const loader::Object& object) const;

 private:
  const loader::Objects& process_;
  std::map<const loader::Object*, std::vector<elf::Slot>> slots_;
};

}  // namespace gpushim::guards

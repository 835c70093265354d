#include "preload/loader/readiness.h"

#include <pthread.h>

#include "model/allocators.h"
#include "preload/loader/core_object.h"
#include "preload/loader/link_maps.h"
#include "preload/loader/load_hook.h"

namespace gpushim::loader {

// Declared under other names, since the compiler assumes that a function from the headers is never null.
[[gnu::weak, gnu::visibility("default")]] void push_unwind_target(__pthread_unwind_buf_t* target) asm(
    "__pthread_register_cancel");
[[gnu::weak, gnu::visibility("default")]] void pop_unwind_target(__pthread_unwind_buf_t* target) asm(
    "__pthread_unregister_cancel");

namespace {

using namespace std::string_view_literals;  // a literal's length is then a constant, so strlen is not called

bool wraps_an_import(const link_map* map) {
  const elf::Loaded library = symbols_of(map);
  // Allocators wrap malloc, but are written to work before their constructors have run.
  const bool is_allocator = !identify_allocator([&](auto symbol) { return library.defines(symbol); }).empty();
  return library.has_constructors() && !is_allocator && !is_part_of_glibc(map) &&
         symbols_of(core_map()).has_import([&](const char* name) { return library.defines(elf::name_at(name)); });
}

// A core that waits is started by the executable's call of the hook. A program built with -pg calls its own instead.
bool executable_will_call_hook(const link_map* executable) {
  for (const link_map* map = executable; map != core_map(); map = map->l_next) {
    if (symbols_of(map).defines(hook_name)) return false;
  }
  return symbols_of(executable).has_import([](const char* name) { return elf::is_named(name, hook_name); });
}

}  // namespace

bool has_glibc() { return push_unwind_target != nullptr; }

// Just before main, glibc registers a jump buffer for pthread_exit to unwind to. Each new buffer is linked to the one
// before it, so a probe shows whether that first one is there.
bool main_has_begun() {
  __pthread_unwind_buf_t probe;
  push_unwind_target(&probe);
  pop_unwind_target(&probe);
  return probe.__pad[0] != nullptr;
}

bool wrappers_are_ready(const link_map* starting) {
  const link_map* executable = first_map(core_map());
  if (starting == executable) return true;  // its constructors run last
  // Only what comes before libc in the search can wrap it.
  for (const link_map* map = executable->l_next; map != nullptr; map = map->l_next) {
    if (map == core_map()) continue;
    if (symbols_of(map).defines("gnu_get_libc_version"sv)) break;
    if (wraps_an_import(map)) return main_has_begun() || !executable_will_call_hook(executable);
  }
  return true;
}

// Only glibc's libraries define this symbol version, and the linker emits a symbol for each version.
bool is_part_of_glibc(const link_map* map) { return symbols_of(map).defines("GLIBC_PRIVATE"sv); }

}  // namespace gpushim::loader

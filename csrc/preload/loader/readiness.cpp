#include "preload/loader/readiness.h"

#include <pthread.h>

#include "model/allocators.h"
#include "preload/loader/core_object.h"
#include "preload/loader/link_maps.h"
#include "preload/loader/load_hook.h"

namespace gpushim::loader {

// Under names of our own, since the compiler takes it that a function which the headers declare is there.
[[gnu::weak, gnu::visibility("default")]] void push_unwind_target(__pthread_unwind_buf_t* target) asm(
    "__pthread_register_cancel");
[[gnu::weak, gnu::visibility("default")]] void pop_unwind_target(__pthread_unwind_buf_t* target) asm(
    "__pthread_unregister_cancel");

namespace {

using namespace std::string_view_literals;  // they need no call to strlen

bool wraps_an_import(const link_map* map) {
  const elf::Loaded library = symbols_of(map);
  // An allocator is built to be called before its constructor.
  const bool is_allocator = !identify_allocator([&](auto symbol) { return library.defines(symbol); }).empty();
  return library.has_constructors() && !is_allocator && !is_part_of_glibc(map) &&
         symbols_of(core_map()).has_import([&](const char* name) { return library.defines(elf::name_at(name)); });
}

// Otherwise a core that waited would never start. A program that is built with -pg has a hook of its own.
bool executable_will_call_hook(const link_map* executable) {
  for (const link_map* map = executable; map != core_map(); map = map->l_next) {
    if (symbols_of(map).defines(hook_name)) return false;
  }
  return symbols_of(executable).has_import([](const char* name) { return elf::is_named(name, hook_name); });
}

}  // namespace

bool has_glibc() { return push_unwind_target != nullptr; }

// Just before main, glibc gives the thread a place for pthread_exit to unwind to. A new one is linked to the last.
bool main_has_begun() {
  __pthread_unwind_buf_t probe;
  push_unwind_target(&probe);
  pop_unwind_target(&probe);
  return probe.__pad[0] != nullptr;
}

bool wrappers_are_ready(const link_map* starting) {
  const link_map* executable = first_map(core_map());
  if (starting == executable) return true;  // it starts last
  // Only what comes before libc in the search can wrap it.
  for (const link_map* map = executable->l_next; map != nullptr; map = map->l_next) {
    if (map == core_map()) continue;
    if (symbols_of(map).defines("gnu_get_libc_version"sv)) break;
    if (wraps_an_import(map)) return main_has_begun() || !executable_will_call_hook(executable);
  }
  return true;
}

// The linker makes a symbol of each version that a library defines.
bool is_part_of_glibc(const link_map* map) { return symbols_of(map).defines("GLIBC_PRIVATE"sv); }

}  // namespace gpushim::loader

// The dynamic loader's own list of what is loaded. Each object has a link_map, and a new one goes at the end.
#pragma once

#include <link.h>

#include <cstdint>
#include <functional>
#include <span>

#include "formats/elf/loaded.h"

namespace gpushim::loader {

// Walk the list only in the load hook or the core's constructor. Elsewhere another thread could be changing it.

// Null when `address` is in no object.
const link_map* map_at(uintptr_t address);
const link_map* first_map(const link_map* any);
const link_map* last_map(const link_map* any);
inline elf::Loaded symbols_of(const link_map* map) { return {map->l_addr, map->l_ld}; }

// The rest is for any thread.

struct LoadCounts {
  uint64_t loads = 0;    // so far, including failed ones and those of other namespaces
  uint64_t present = 0;  // now; too high once there is a second namespace, whose objects glibc counts repeatedly
};
LoadCounts count_loads();

using Segments = std::span<const Elf64_Phdr>;

// Calls `visit` with each object's base and program headers, until it returns true, and returns whether it did.
// Nothing is unloaded meanwhile. Unlike dladdr, this does not wait for another thread's dlopen to run constructors.
bool any_loaded(const std::function<bool(uintptr_t base, Segments segments)>& visit);
// The same, with each object's name as the loader has it.
bool any_loaded_by_name(const std::function<bool(uintptr_t base, Segments segments, const char* name)>& visit);

}  // namespace gpushim::loader

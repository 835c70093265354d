// The order in which the dynamic loader searches objects for a symbol.
//
// No public call tells this, nor whether RTLD_DEEPBIND was used, yet both decide where a lazy slot will be bound.
// glibc keeps them in the private part of each link_map. Their offset varies, so it is found at run time by recognising
// their values, and they are only ever read. If it is not found, every answer here is empty and the report says so.
#pragma once

#include <link.h>

#include <span>

namespace gpushim::loader {

// glibc's r_scope_elem.
struct Scope {
  const link_map* const* maps;
  unsigned size;

  [[nodiscard]] std::span<const link_map* const> members() const { return {maps, size}; }
};

// Call once, with the executable's link_map, before the functions below. Returns whether they work.
bool find_scopes(const link_map* executable);

// Searched in this order for `map`'s references.
std::span<const Scope* const> scopes_of(const link_map* map);
// The executable, the start-up libraries and those opened with RTLD_GLOBAL.
const Scope* global_scope();
// The library whose dlopen brought `map` in, followed by its dependencies. Null for a start-up object.
const Scope* load_scope(const link_map* map);
bool is_deep_bound(const link_map* map);
// Whether `map` has only ever been asked for by a path, and never by a name that the loader would search for.
bool opened_only_by_path(const link_map* map);

}  // namespace gpushim::loader

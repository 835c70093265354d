// The part of healing that covers functions which are looked up, and not bound to a slot.
//
// Julia gets malloc and free from dlsym on a handle, which searches that library's dependencies and never sees a
// preload. A deep-bound library's dlsym does the same. So the symbols of the heap that is not to be used are redirected
// to the process's functions. That is permanent, and later libraries are bound through those symbols too.
#pragma once

#include <optional>

#include "preload/allocator/splits.h"

namespace gpushim::guards {

void redirect_heap(const loader::Object& heap, Heaps& heaps);
void forget_heap(const loader::Object& heap);

// Redirects glibc's heap if another allocator has replaced it. Call at start-up, before any library can look it up.
void redirect_glibc_if_replaced(Heaps& heaps);

// The split that the load would have had with glibc's heap, if that were not redirected.
std::optional<Split> split_avoided(const loader::Load& load, Heaps& heaps);

// Binds the load's slots as if no heap but glibc's were redirected, so that the load is checked like any other.
// Otherwise the redirection would heal it even where that is unsafe, as when it also calls mallocx.
void undo_redirected_bindings(const loader::Load& load, Heaps& heaps);

}  // namespace gpushim::guards

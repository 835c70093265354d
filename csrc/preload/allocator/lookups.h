// The part of healing that covers functions which are looked up, and not bound to a slot.
//
// Julia gets malloc and free from dlsym on a handle, which searches that library's dependencies and never sees a
// preload. A deep-bound library's dlsym does the same. So the symbols of the heap that is not to be used are redirected
// to the process's functions. That lasts for good, and later libraries are bound through those symbols too.
#pragma once

#include <optional>

#include "preload/allocator/splits.h"

namespace gpushim::guards {

void redirect_heap(const loader::Object& heap, const loader::Objects& process);
void forget_heap(const loader::Object& heap);

// If another allocator has replaced glibc's, and before any library can have looked that up.
void redirect_glibc_if_replaced(const loader::Load& start_up, Heaps& heaps);

// The split that the load would have had with glibc's heap, if that were not redirected.
std::optional<Split> split_avoided(const loader::Load& load, Heaps& heaps);

// Binds the load's slots as if no heap but glibc's were redirected, so that it is judged like the first library that
// used the heap. It may be unsafe to heal: mallocx, for one, cannot be redirected.
void undo_redirected_bindings(const loader::Load& load, Heaps& heaps);

}  // namespace gpushim::guards

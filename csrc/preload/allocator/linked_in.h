// What a library's imports say of an allocator that was linked into it statically. Such an allocator seldom exports
// the symbols by which it could be named, and may export nothing at all. mimalloc, for one, exports malloc and
// operator new but hides mi_malloc. splits.cpp draws these conclusions about a library:
//
//   warning  it exports an allocator, uses it, and frees blocks from libc or libstdc++, as after strdup
//   note     the same, but no import hands it a block; a warning if it is the library that was opened, and its
//            allocator has a name and won the lookup
//   note     it exports a nameless malloc that may only wrap another
//   note     it seems to hide an allocator
//   nothing  it uses an allocator under other names and leaves malloc and new alone, as pyarrow and polars do
#pragma once

#include "preload/allocator/heaps.h"

namespace gpushim::guards {

// Blocks from malloc, or from operator new. A library can have one heap for each.
enum class Blocks { c, cxx };

// Whether the object's own code frees blocks that libc, or libstdc++, has made for it.
bool frees_foreign_blocks(const loader::Object& object, Blocks blocks);

// Whether the object calls its own malloc directly. An allocator's own library counts only if it also frees
// blocks from libc or libstdc++.
bool has_private_malloc(const loader::Object& object, Heaps& heaps);

// Whether the functions that the object exports for these blocks are a heap, and cannot be wrappers of another: it has
// memory of its own, and imports no way to another allocator.
bool is_own_heap(const loader::Object& object, Blocks blocks, Heaps& heaps);

// For an allocator that cannot be named: the heap that its operator delete reaches if, like jemalloc's, it calls free.
// Null when it does not.
const loader::Object* heap_behind_unnamed_delete(const loader::Object& object, Heaps& heaps);

// For an object that exports no allocator: whether it plainly handles blocks, yet imports no way to free them.
bool seems_to_hide_allocator(const loader::Object& object);

}  // namespace gpushim::guards

// Finds the libraries of a load that use another heap than the code they exchange memory with.
#pragma once

#include <vector>

#include "model/findings/finding.h"
#include "preload/allocator/heaps.h"
#include "preload/loader/load_hook.h"

namespace gpushim::guards {

struct Split {
  enum class Reason {
    deep_bound,        // RTLD_DEEPBIND put the library's dependencies ahead of the process's allocator
    runtime_bound,     // libstdc++ was bound before this library brought other operators
    half_replaced,     // the allocator's operator new won the lookup, but its free did not
    bound_statically,  // -Bsymbolic
    hidden,            // the library seems to have an allocator that it does not export
  };

  const loader::Object* library;
  const loader::Object* foreign;  // the heap that the library uses
  const loader::Object* partner;  // libstdc++; null for libc and the process at large
  const loader::Object* usual;    // the heap that the partner uses
  Reason reason;
  // The bindings show it. Otherwise they only suggest it: one side may be a mere wrapper, or no block may ever cross.
  bool certain = false;
  // Only if certain: the foreign heap is linked into a library, whose direct calls to it cannot be rebound.
  bool linked_in = false;
  bool healing_refused = false;
};

inline bool is_start_up(const loader::Load& load) { return load.objects[0]->name.empty(); }

// One for each pair of heaps.
std::vector<Split> find_splits(const loader::Load& load, Heaps& heaps);

// allocator-mismatch. Its cause is the pair of heaps, however many libraries share it.
Finding describe_split(const Split& split, const loader::Load& load);
// allocator-healed, for a split that has been ended by rebinding.
Finding describe_healed(const Split& split, const loader::Load& load);
// What the user can do to end the split.
std::string remedy(const Split& split);
// "jemalloc (libjemalloc.so.2)"
std::string heap_label(const loader::Object& heap);

}  // namespace gpushim::guards

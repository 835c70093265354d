// Keeps a table of Objects in step with the loader's list. Only for the load hook or the core's constructor.
//
// dlclose calls no hook, so the next load has to work out what has gone. Both lists are in the order of loading,
// and they are compared from the end, only as far back as the loader's counts say that something has changed.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "preload/loader/link_maps.h"
#include "preload/loader/objects.h"

namespace gpushim::loader {

class Inventory {
 public:
  [[nodiscard]] const Objects& objects() const { return objects_; }

  // Returns the new objects. Each one that has gone is passed to `on_unloaded`, which must not throw. `caller` is an
  // address in the object that is starting, or 0. An object that cannot be added for lack of memory is tried
  // again at the next call.
  std::vector<const Object*> update(uintptr_t caller, const std::function<void(const Object&)>& on_unloaded);

 private:
  [[nodiscard]] std::vector<const link_map*> new_maps(const link_map* last, const link_map* starting,
                                                      uint64_t loads) const;
  [[nodiscard]] std::optional<std::vector<const Object*>> gone_near_the_end(const link_map* last_old, size_t expected,
                                                                            size_t doubtful) const;
  std::vector<const Object*> gone_anywhere(const link_map* last_old);

  Objects objects_;
  LoadCounts counts_;      // at the last update
  bool complete_ = false;  // every map has its object, and in the same order
};

}  // namespace gpushim::loader

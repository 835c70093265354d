// The loaded objects, and how their symbols resolve. Valid only inside the load hook, where nothing can be unloaded.
#pragma once

#include <link.h>

#include <list>
#include <map>
#include <string>

#include "formats/elf/loaded.h"

namespace gpushim::loader {

struct Object {
  const link_map* map;
  elf::Loaded elf;
  std::string name;          // as the loader has it; empty for the executable
  bool at_start_up;          // and so never unloaded
  bool has_started = false;  // its _init has called the hook

  [[nodiscard]] std::string path() const;
  // Whether `live` is still this object: the same address, name and layout. A rebuilt file may match the first two.
  [[nodiscard]] bool describes(const link_map* live) const;
};

struct Binding {
  const Object* provider = nullptr;  // null when the symbol is unbound, or bound outside any object
  uintptr_t address = 0;
  const Object* redirected_from = nullptr;  // the object whose symbol a search found, if that was redirected
};

class Objects {
 public:
  // In the order of loading.
  [[nodiscard]] const std::list<Object>& all() const { return objects_; }
  [[nodiscard]] Object* at(uintptr_t address) const;
  [[nodiscard]] Object* of(const link_map* map) const;

  // Looks `name` up in the global scope, as the executable would.
  [[nodiscard]] Binding global(std::string_view name, std::string_view version = {}) const;
  // Looks it up as a reference from `object` would.
  [[nodiscard]] Binding lookup(const Object& object, std::string_view name, std::string_view version = {}) const;
  // Where a call through `slot` ends up, even if the slot still awaits lazy binding.
  [[nodiscard]] Binding binding(const Object& object, const elf::Slot& slot, std::string_view name) const;

  // Null when the object's program headers cannot be found. If it throws, nothing is added.
  Object* add(const link_map* map);
  void remove(const Object& object);
  // Returns whether `map` has an object.
  bool move_to_front(const link_map* map);

 private:
  void forget_addresses(const Object& object);
  [[nodiscard]] Binding search(std::span<const link_map* const> maps, std::string_view name,
                               std::string_view version) const;

  // Addresses are indexed by segment, since one object may lie in a gap between another's. The bounds are copied,
  // since an object's headers may be unmapped before it is removed.
  struct Segment {
    uintptr_t start;
    Object* object;
  };

  std::list<Object> objects_;
  std::map<uintptr_t, Segment> by_end_;
  std::map<const link_map*, std::list<Object>::iterator> by_map_;
};

// The object's program headers. Empty when they cannot be found.
std::span<const Elf64_Phdr> segments_of(const link_map* map);

// Makes every later dlsym and binding of a function that `object` defines give `target`.
bool redirect(const Object& object, std::string_view name, uintptr_t target);
// Makes calls through this one slot go to `target`.
bool rebind(const Object& object, const elf::Slot& slot, uintptr_t target);

}  // namespace gpushim::loader

#include "preload/allocator/heal.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::guards {
namespace {

using loader::Object;

// The allocators' own APIs. Programs mix them with malloc and free, but they cannot be rebound.
constexpr auto native_interfaces = std::to_array<std::string_view>(
    {"mallocx",    "rallocx",    "xallocx", "sallocx",   "dallocx",     "sdallocx",          "tc_malloc", "tc_calloc",
     "tc_realloc", "tc_free",    "tc_new",  "tc_delete", "tc_memalign", "tc_posix_memalign", "mi_malloc", "mi_zalloc",
     "mi_calloc",  "mi_realloc", "mi_free", "mi_new",    "mi_heap_",    "mi_strdup",         "scalable_"});

// A library that never calls the load hook may have run its constructors already.
bool may_have_started(const Object& object, Heaps& heaps) {
  constexpr std::array names = {loader::hook_name};
  if (!object.elf.has_constructors() || heaps.slots(object).empty()) return false;
  const auto slots = object.elf.slots(elf::NameSet(names));
  const uintptr_t hook = heaps.process().global(loader::hook_name).address;
  return !object.elf.has_init_function() ||
         std::ranges::none_of(slots, [&](const elf::Slot& slot) { return slot.value() == hook; });
}

uintptr_t proper_target(const loader::Load& load, const Object& object, std::string_view name, Heaps& heaps) {
  const Object* runtime = is_operator(name) ? heaps.runtime_of(object) : nullptr;
  // A libstdc++ that was loaded earlier already holds blocks, so use whichever operator it uses.
  if (runtime != nullptr && std::ranges::count(load.objects, runtime) == 0)
    return heaps.call_target(*runtime, name).address;
  if (const uintptr_t global = load.process.global(name).address) return global;
  const Elf64_Sym* standard = runtime != nullptr ? runtime->elf.definition(name) : nullptr;
  return standard != nullptr ? runtime->elf.address(*standard) : 0;
}

}  // namespace

Error why_too_late(const loader::Load& load, Heaps& heaps) {
  if (!load.in_progress) return "its constructors have already run";
  for (const Object* object : load.objects) {
    if (may_have_started(*object, heaps)) return cat("constructors of ", file_name(object->path()), " may have run");
  }
  return {};
}

Error healing_hazard(const loader::Load& load, const std::vector<Split>& splits, Heaps& heaps) {
  if (Error too_late = why_too_late(load, heaps)) return too_late;
  for (const Split& split : splits) {
    if (split.linked_in)
      return cat("the allocator is linked into ", file_name(split.foreign->path()), ", which can call it directly");
  }
  for (const Object* object : load.objects) {
    if (allocator_name(*object).empty() && object->elf.imports_any(native_interfaces)) {
      return cat(file_name(object->path()), " also calls the allocator's own interface, such as mallocx");
    }
  }
  return {};
}

bool heal(const loader::Load& load, Heaps& heaps) {
  struct Change {
    const Object* object;
    elf::Slot slot;
    uintptr_t before;
    uintptr_t after;
  };
  std::vector<Change> changes;
  for (const Object* object : load.objects) {
    for (const elf::Slot& slot : heaps.slots(*object)) {
      const std::string_view name = allocation_family[slot.name];
      const loader::Binding now = load.process.binding(*object, slot, name);
      // A library's own operators may have been inlined in part, so only the malloc that they call is rebound.
      const bool home_made = is_operator(name) && now.provider != nullptr && allocator_name(*now.provider).empty() &&
                             !is_cxx_runtime(*now.provider);
      const uintptr_t target = home_made ? 0 : proper_target(load, *object, name, heaps);
      if (target != 0 && target != now.address) changes.push_back({object, slot, slot.value(), target});
    }
  }
  const auto failed = std::ranges::find_if(
      changes, [](const Change& change) { return !loader::rebind(*change.object, change.slot, change.after); });
  if (failed == changes.end()) return true;
  for (const Change& change : std::span(changes.begin(), failed))
    loader::rebind(*change.object, change.slot, change.before);
  return false;
}

}  // namespace gpushim::guards

#include "preload/allocator/splits.h"

#include <algorithm>

#include "base/text.h"
#include "preload/allocator/linked_in.h"
#include "preload/loader/scope.h"

namespace gpushim::guards {
namespace {

using loader::Object;
using enum Split::Reason;

class Search {
 public:
  Search(const loader::Load& load, Heaps& heaps) : load_(load), heaps_(heaps) {}

  std::vector<Split> run() {
    const bool has_operators = load_.process.global("_Znwm").provider != nullptr;
    for (const Object* object : load_.objects) {
      if (object->name.empty()) continue;  // the executable comes first in every search, so it sets the usual heap
      // Julia deep-binds the core too, which frees only its own blocks.
      if (object->elf.contains(address_of(&allocation_family))) continue;
      // Start-up objects all search one scope, so they agree on malloc. Only operator new and delete can be at odds,
      // and a C program is spared the pass over its libraries' relocations.
      if (!object->at_start_up || has_operators) compare_slots(*object);
      look_inside(*object);
    }
    return std::move(splits_);
  }

 private:
  [[nodiscard]] bool was_asked_for(const Object& object) const { return &object == load_.objects[0]; }

  // libjemalloc's calls to itself, or libstdc++'s, are how it works and no sign of a split.
  [[nodiscard]] bool own_calls_matter(const Object& object) const {
    if (was_asked_for(object)) return true;
    return !is_allocator_library(object) && (object.elf.defines("malloc") || !is_cxx_runtime(object));
  }

  bool is_certain(const Split& split, Blocks blocks) {
    if (split.reason == hidden) return false;
    const auto is_known = [](const Object* heap) { return !allocator_name(*heap).empty(); };
    const Object& library = *split.library;
    // Many libraries have a private heap and work well, so the imports must also show blocks changing hands.
    const bool may_keep_to_itself =
        split.foreign == &library && (split.reason == bound_statically || !was_asked_for(library));
    if (is_known(split.foreign) && is_known(split.usual) && !may_keep_to_itself) return true;
    const auto is_heap = [&](const Object* heap) { return is_known(heap) || is_own_heap(*heap, blocks, heaps_); };
    if (is_cxx_runtime(library) && !library.elf.defines("malloc")) return false;  // its imports prove nothing
    return frees_foreign_blocks(library, blocks) && is_heap(split.foreign) && is_heap(split.usual);
  }

  bool is_linked_in(const Split& split) {
    const Object& heap = *split.foreign;
    return was_asked_for(heap) || &heap == split.library || allocator_name(heap).empty() ||
           has_private_malloc(heap, heaps_);
  }

  void add(Split split, Blocks blocks) {
    if (split.foreign == nullptr || split.usual == nullptr || split.foreign == split.usual) return;
    const auto known = std::ranges::find_if(splits_, [&](const Split& other) {
      return std::minmax(other.foreign, other.usual) == std::minmax(split.foreign, split.usual);
    });
    if (known != splits_.end() && known->certain) return;
    split.certain = is_certain(split, blocks);
    split.linked_in = split.certain && is_linked_in(split);
    if (known == splits_.end()) return splits_.push_back(split);
    if (split.certain) *known = split;
  }

  bool has_slot(const Object& object, std::string_view name) {
    return std::ranges::any_of(heaps_.slots(object),
                               [&](const elf::Slot& slot) { return allocation_family[slot.name] == name; });
  }

  void compare_operator(const Object& object, const Object* provider, std::string_view name) {
    const Object* runtime = heaps_.runtime_of(object);
    if (runtime == nullptr) return;
    const Object* runtime_new = heaps_.call_target(*runtime, "_Znwm").provider;
    const Object* usual = heaps_.heap_behind(runtime_new, "_Znwm");
    const Object* used = heaps_.heap_behind(provider, name);
    if (provider == runtime_new && provider == usual) {
      return add({&object, usual, nullptr, used, half_replaced}, Blocks::cxx);
    }
    const bool is_direct = provider == &object && !has_slot(object, name);
    const auto reason = is_direct ? bound_statically : loader::is_deep_bound(object.map) ? deep_bound : runtime_bound;
    add({&object, used, runtime, usual, reason}, Blocks::cxx);
  }

  void compare_slots(const Object& object) {
    for (const elf::Slot& slot : heaps_.slots(object)) {
      if (slot.name >= compared_functions) continue;
      const std::string_view name = allocation_family[slot.name];
      const Object* provider = load_.process.binding(object, slot, name).provider;
      // A constructor may have stored something else in a pointer that started out as malloc.
      if (provider == nullptr || !provider->elf.defines(name)) continue;
      if (provider == &object && !own_calls_matter(object)) continue;
      if (is_operator(name)) {
        compare_operator(object, provider, name);
      } else {
        add({&object, provider, nullptr, load_.process.global(name).provider, deep_bound}, Blocks::c);
      }
    }
  }

  // Looks for an allocator inside the object. Calls to that may have been bound at link time, and so have no slot.
  void look_inside(const Object& object) {
    const auto process_heap = [&] { return load_.process.global("malloc").provider; };
    const bool has_malloc = object.elf.defines("malloc");
    const bool has_new = object.elf.defines("_Znwm");
    if ((has_malloc || has_new) && !own_calls_matter(object)) return;
    const bool is_private = has_private_malloc(object, heaps_);
    if (is_private) add({&object, &object, nullptr, process_heap(), bound_statically}, Blocks::c);
    if (has_new && heaps_.call_target(object, "_Znwm").provider == &object) {
      // Where its other functions have slots, an operator that has none is simply never called.
      if (is_private || !has_malloc) compare_operator(object, &object, "_Znwm");
      add({&object, &object, nullptr, heap_behind_unnamed_delete(object, heaps_), half_replaced}, Blocks::cxx);
    }
    if (!has_malloc && !has_new && seems_to_hide_allocator(object)) {
      add({&object, &object, nullptr, process_heap(), hidden}, Blocks::c);
    }
  }

  const loader::Load& load_;
  Heaps& heaps_;
  std::vector<Split> splits_;
};

std::string name_of(const Object& object) { return std::string(file_name(object.path())); }

std::string why(const Split& split) {
  const std::string library = name_of(*split.library);
  switch (split.reason) {
    case deep_bound:
      return cat(library,
                 " was loaded with RTLD_DEEPBIND, so its own dependencies come before the process's allocator");
    case runtime_bound:
      return cat(name_of(*split.partner), " was bound by an earlier load, and keeps the operators that it got then");
    case half_replaced:
      return "the allocator's operator new won the lookup, but its operator delete calls the process's free";
    case bound_statically:
      return cat(library, " has an allocator linked in, and calls it directly (-Bsymbolic)");
    case hidden:
      return cat(library, " seems to have an allocator linked in and hidden: it imports no way to free a block");
  }
  return {};
}

std::string fix(const Split& split) {
  if (!split.certain) return cat("nothing, unless the program crashes in free; then ", remedy(split));
  return remedy(split);
}

Fields details_of(const Split& split, const loader::Load& load, Value allocates = {}, Value frees = {}) {
  const Object& loaded_by = split.library->at_start_up ? load.process.all().front() : *load.objects[0];
  return {{"file", split.library->path()},
          {"loaded_by", loaded_by.path()},
          {"allocates", std::move(allocates)},
          {"frees", std::move(frees)},
          {"why", why(split)},
          {"library_allocator", split.foreign->path()},
          {"process_allocator", split.usual->path()}};
}

std::string pair_of_heaps(const Split& split) { return cat(split.foreign->name, '\n', split.usual->name); }

}  // namespace

std::string remedy(const Split& split) {
  const Object& heap = *split.foreign;
  if (&heap == split.library || allocator_name(heap).empty() || (split.linked_in && !is_allocator_library(heap))) {
    return cat("rebuild ", name_of(heap), " without its own allocator");
  }
  // Healing acts only on a split that is certain.
  if (!split.certain || split.linked_in || split.healing_refused)
    return cat("build and load ", name_of(*split.library), " so that it uses ", heap_label(*split.usual));
  const std::string_view usual = allocator_name(*split.usual);
  const std::string_view other = usual == "glibc" ? allocator_name(heap) : usual;
  return cat("set GPUSHIM_HEAL=allocator",
             other == "tbbmalloc" || other.empty()
                 ? ""
                 : cat(", or start the program with `gpushim run --allocator ", other, " --`"));
}

std::vector<Split> find_splits(const loader::Load& load, Heaps& heaps) { return Search(load, heaps).run(); }

std::string heap_label(const Object& heap) {
  const std::string_view name = allocator_name(heap);
  return name.empty() ? cat(name_of(heap), "'s own allocator") : cat(name, " (", name_of(heap), ')');
}

Finding describe_split(const Split& split, const loader::Load& load) {
  const std::string library = name_of(*split.library);
  const bool is_its_own = split.foreign == split.library && allocator_name(*split.foreign).empty();
  const std::string foreign = is_its_own ? "its own allocator" : heap_label(*split.foreign);
  const std::string usual = heap_label(*split.usual);
  const std::string partner = split.partner != nullptr ? name_of(*split.partner) : "the rest of the process";
  const bool half = split.reason == half_replaced;
  return {"allocator-mismatch",
          split.certain ? Severity::warning : Severity::note,
          half ? cat(library, " allocates with ", foreign, split.certain ? " and frees with " : " and may free with ",
                     usual)
               : cat(library, split.certain ? " uses " : " may use ", foreign, ", but ", partner, " uses ", usual),
          fix(split),
          details_of(split, load, half ? cat("operator new, with ", foreign) : cat(partner, ", with ", usual),
                     half ? cat("operator delete, with ", usual) : cat(library, ", with ", foreign)),
          pair_of_heaps(split)};
}

Finding describe_healed(const Split& split, const loader::Load& load) {
  // Only a note: under a preloaded allocator, every deep-bound library is rebound as a matter of course.
  const bool is_routine = allocator_name(*split.foreign) == "glibc" && split.reason == deep_bound;
  return {
      "allocator-healed",
      is_routine ? Severity::note : Severity::warning,
      cat(name_of(*split.library), " was rebound from ", heap_label(*split.foreign), " to ", heap_label(*split.usual)),
      "nothing; GPUSHIM_IGNORE=allocator-healed hides this",
      details_of(split, load),
      pair_of_heaps(split)};
}

}  // namespace gpushim::guards

#include "guards/allocator/splits.h"

#include <algorithm>

#include "base/text.h"
#include "loader/scope.h"

namespace gpushim::guards {
namespace {

using loader::Object;
using enum Split::Reason;

// Functions that give their caller a block to free, or resize one of the caller's.
constexpr auto c_exchanges = std::to_array<std::string_view>(
    {"strdup", "strndup", "__strdup", "wcsdup", "getline", "getdelim", "__getdelim", "asprintf", "vasprintf",
     "__asprintf_chk", "__vasprintf_chk", "__cxa_demangle", "backtrace_symbols", "open_memstream", "scandir"});
constexpr auto cxx_exchanges = std::to_array<std::string_view>({"_ZNSt7__cxx1112basic_stringI", "_ZNSs"});
constexpr auto page_sources = std::to_array<std::string_view>({"mmap", "sbrk"});

bool exchanges_blocks(const Object& object) {
  return object.elf.imports_any(c_exchanges) || object.elf.imports_any(cxx_exchanges);
}

class Search {
 public:
  Search(const loader::Load& load, Heaps& heaps) : load_(load), heaps_(heaps) {}

  std::vector<Split> run() {
    for (const Object* object : load_.objects) {
      // Julia deep-binds the core too, which frees only its own blocks.
      if (object->elf.contains(address_of(&allocation_family))) continue;
      compare_slots(*object);
      look_inside(*object);
    }
    return std::move(splits_);
  }

 private:
  void add(const Split& split) {
    if (split.foreign == nullptr || split.usual == nullptr || split.foreign == split.usual) return;
    const auto same = [&](const Split& known) {
      return std::minmax(known.foreign, known.usual) == std::minmax(split.foreign, split.usual);
    };
    if (std::ranges::none_of(splits_, same)) splits_.push_back(split);
  }

  void compare_operator(const Object& object, const Object* provider, std::string_view name) {
    const Object* runtime = heaps_.runtime_of(object);
    if (runtime == nullptr) return;
    const Object* runtime_new = heaps_.call_target(*runtime, "_Znwm").provider;
    const Object* usual = heaps_.heap_behind(runtime_new, "_Znwm");
    const Object* used = heaps_.heap_behind(provider, name);
    if (provider == runtime_new && provider == usual) return add({&object, usual, nullptr, used, half_replaced});
    add({&object, used, runtime, usual, loader::is_deep_bound(object.map) ? deep_bound : runtime_bound});
  }

  void compare_slots(const Object& object) {
    for (const elf::Slot& slot : heaps_.slots(object)) {
      if (slot.name >= compared_functions) continue;
      const std::string_view name = allocation_family[slot.name];
      const Object* provider = load_.process.binding(object, slot, name).provider;
      // A constructor may have stored something else in a pointer that started out as malloc.
      if (provider == nullptr || !provider->elf.defines(name)) continue;
      // An allocator's calls to itself matter only if it is the very library that was asked for.
      if (provider == &object && &object != load_.objects[0]) continue;
      if (is_operator(name)) {
        compare_operator(object, provider, name);
      } else {
        add({&object, provider, nullptr, load_.process.global(name).provider, deep_bound});
      }
    }
  }

  // Calls that the linker bound have no slot.
  void look_inside(const Object& object) {
    const auto calls = [&](std::string_view name) { return heaps_.call_target(object, name).provider != nullptr; };
    const Object* process_heap = load_.process.global("malloc").provider;
    if (object.elf.defines("malloc")) {
      if (&object == load_.objects[0] && has_private_malloc(object, heaps_)) {
        add({&object, &object, nullptr, process_heap, bound_statically});
      }
    } else if (object.elf.defines("_Znwm")) {
      if (heaps_.call_target(object, "_Znwm").provider == &object) compare_operator(object, &object, "_Znwm");
    } else if (!calls("free") && !calls("malloc") && !calls("_ZdlPv") && !calls("_ZdlPvm") &&
               object.elf.imports_any(page_sources) && exchanges_blocks(object)) {
      add({&object, &object, nullptr, process_heap, hidden});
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
      return cat(library, " takes blocks from other libraries and maps pages, but imports no way to free a block");
  }
  return {};
}

std::string fix(const Split& split) {
  if (!split.certain()) return "nothing, unless the program crashes in free; then build it on the process's allocator";
  if (split.foreign == split.library) return cat("rebuild ", name_of(*split.library), " without its own allocator");
  const std::string_view usual = allocator_name(*split.usual);
  const std::string_view other = usual == "glibc" ? allocator_name(*split.foreign) : usual;
  return cat("set GPUSHIM_HEAL=allocator",
             other == "tbbmalloc" ? "" : cat(", or start the program with `gpushim run --allocator ", other, " --`"));
}

}  // namespace

bool Split::certain() const {
  return reason != hidden && !allocator_name(*foreign).empty() && !allocator_name(*usual).empty();
}

bool has_private_malloc(const Object& object, Heaps& heaps) {
  const auto is_own = [&](const elf::Slot& slot) { return object.elf.defines(allocation_family[slot.name]); };
  return object.elf.defines("malloc") && std::ranges::none_of(heaps.slots(object), is_own) && exchanges_blocks(object);
}

std::vector<Split> find_splits(const loader::Load& load, Heaps& heaps) { return Search(load, heaps).run(); }

std::string heap_label(const Object& heap) {
  const std::string_view name = allocator_name(heap);
  return name.empty() ? cat(name_of(heap), "'s own allocator") : cat(name, " (", name_of(heap), ')');
}

Finding describe_split(const Split& split, const loader::Load& load) {
  const std::string library = name_of(*split.library);
  const std::string foreign = heap_label(*split.foreign);
  const std::string usual = heap_label(*split.usual);
  const std::string partner = split.partner != nullptr ? name_of(*split.partner) : "the rest of the process";
  const bool half = split.reason == half_replaced;
  return {"allocator-mismatch",
          split.certain() ? Severity::warning : Severity::note,
          half ? cat(library, " allocates with ", foreign, " and frees with ", usual)
               : cat(library, split.certain() ? " uses " : " may use ", foreign, ", but ", partner, " uses ", usual),
          fix(split),
          {{"file", split.library->path()},
           {"loaded_by", load.objects[0]->path()},
           {"allocates", half ? cat("operator new, with ", foreign) : cat(partner, ", with ", usual)},
           {"frees", half ? cat("operator delete, with ", usual) : cat(library, ", with ", foreign)},
           {"why", why(split)},
           {"library_allocator", split.foreign->path()},
           {"process_allocator", split.usual->path()}},
          cat(split.foreign->name, '\n', split.usual->name)};
}

}  // namespace gpushim::guards
